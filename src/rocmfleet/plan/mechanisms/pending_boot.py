"""Whether boot settings are in effect, or what they are waiting for."""

from dataclasses import dataclass

from rocmfleet.host import paths
from rocmfleet.host.mechanisms.modprobe import is_same_value
from rocmfleet.host.probe import hardware
from rocmfleet.host.records import BootChange
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import modprobe_lines
from rocmfleet.plan.mechanisms import adoption, driver, next_kernel
from rocmfleet.plan.mechanisms.modprobe import OptionsFile
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Check, Result
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.merge import argument_name


@dataclass(frozen=True)
class PendingBoot:
    """What stands between the boot settings on disk and those in effect."""

    is_unbooted: bool
    dropped: list[str]
    """Settings that may be live, and that nothing asks for at the next boot."""
    reasons: list[str]
    """What else has changed since this boot."""
    overridden: dict[str, str]
    """Options that a foreign setting overrides, and where that stands."""

    def as_record(self, snapshot: Snapshot) -> BootChange:
        return {"id": snapshot.boot_id, "dropped": self.dropped, "reasons": self.reasons}


def live_parameters(draft: Draft, module: str) -> dict[str, str] | None:
    """A module's parameters as they are now; None if it is not known to be loaded."""
    loaded = draft.snapshot.facts["modules"].get(module) or draft.ask(hardware.loaded_module, module)
    return loaded["parameters"] if loaded and loaded["is_loaded"] else None


def foreign_options(lines: list[modprobe_lines.Line]) -> dict[str, str]:
    return {name: value for line in lines for name, value in line.options.items()}


def displaced(draft: Draft, desired: Desired, remaining: adoption.Remaining) -> list[str]:
    """The live values that the next boot will not have, because a hand-made line comes back."""
    retired = foreign_options(
        [line for line in modprobe_lines.modprobe_lines(draft.snapshot) if line.retired]
    )
    settings = []
    for name, value in foreign_options(remaining.modprobe).items():
        if retired.get(name) == value and name not in desired.parameters:
            module, _, parameter = name.partition(".")
            live = (live_parameters(draft, module) or {}).get(parameter)
            if live is not None and not is_same_value(value, live):
                settings.append(f"{name}={live}")
    return settings


def taken_away(
    snapshot: Snapshot, desired: Desired, remaining: adoption.Remaining, options: OptionsFile
) -> list[str]:
    """The settings that this plan takes away."""
    before: dict[str, str] = {}
    if options.changes:
        for line in modprobe_lines.lines_of(paths.MODPROBE, snapshot.file(paths.MODPROBE) or ""):
            before |= line.options
    for line in modprobe_lines.modprobe_lines(snapshot):
        if not line.retired:
            before = line.options | before
    after = foreign_options(remaining.modprobe)
    dropped = [
        f"{name}={value}"
        for name, value in before.items()
        if name not in desired.parameters and after.get(name) != value
    ]
    return dropped + [
        argument for argument in snapshot.applied.kernel_args if argument not in desired.kernel_args
    ]


def is_live(draft: Draft, setting: str) -> bool:
    module, dot, name = argument_name(setting).partition(".")
    value = (live_parameters(draft, module) or {}).get(name) if dot else None
    if value is not None and is_same_value(setting.partition("=")[2], value):
        return True
    return setting in draft.snapshot.arguments


def noted_in_this_boot(snapshot: Snapshot) -> BootChange | None:
    noted = snapshot.state["boot"]
    return noted if noted and noted["id"] == snapshot.boot_id else None


def survey(
    draft: Draft,
    desired: Desired,
    remaining: adoption.Remaining,
    options: OptionsFile,
    *,
    new_boot: bool,
    new_driver: bool,
) -> PendingBoot:
    """Add up this plan's changes to the boot, and those that the host has noted since it booted."""
    snapshot, noted = draft.snapshot, noted_in_this_boot(draft.snapshot)
    dropped, reasons = set(noted["dropped"] if noted else ()), set(noted["reasons"] if noted else ())
    if new_boot:
        dropped -= {f"{name}={value}" for name, value in foreign_options(remaining.modprobe).items()}
        dropped.update(
            taken_away(snapshot, desired, remaining, options), displaced(draft, desired, remaining)
        )
    is_unblocked = (
        desired.unblacklist
        and live_parameters(draft, "amdgpu") is None
        and any(line.blocks_driver and not line.retired for line in modprobe_lines.modprobe_lines(snapshot))
    )
    if new_driver or (is_unblocked and new_boot):
        reasons.add(driver.TARGET)
    overridden = adoption.overridden_options(draft, desired, remaining, sorted(dropped))
    return PendingBoot(new_boot or bool(noted), sorted(dropped), sorted(reasons), overridden)


def check_parameter(draft: Draft, name: str, value: str, pending: PendingBoot) -> Check:
    module, _, parameter = name.partition(".")
    live = live_parameters(draft, module)
    if live is None:
        now = f"{module} is not loaded"
    elif parameter not in live:
        now = "the loaded module does not show it"
    else:
        now = f"{live[parameter]} is live"
        if is_same_value(value, live[parameter]):
            return Check(name, Result.PASSED, now)
    if name in pending.overridden:
        return Check(name, Result.FAILED, f"{now}: {pending.overridden[name]}", "Take that setting out.")
    if pending.is_unbooted:
        return Check(name, Result.AWAITING_REBOOT, f"{now}; {value} is set")
    if live is None or parameter not in live:
        return Check(name, Result.NOT_CHECKED, now)
    hint = "Reboot; if it stays so, something else sets it, or the driver rejects the value."
    return Check(name, Result.FAILED, f"{now}, not {value}", hint)


def check_argument(snapshot: Snapshot, argument: str, pending: PendingBoot) -> Check:
    if argument in snapshot.arguments:
        return Check(argument, Result.PASSED, "in /proc/cmdline")
    if pending.is_unbooted:
        return Check(argument, Result.AWAITING_REBOOT, "not yet in /proc/cmdline")
    hint = "The boot loader did not pass it on. Look at which entry it boots."
    return Check(argument, Result.FAILED, "not in /proc/cmdline", hint)


def check(draft: Draft, desired: Desired, pending: PendingBoot, *, takes_arguments: bool) -> bool:
    """Add a check for each boot setting, and say whether a reboot is needed."""
    checks = [check_parameter(draft, name, value, pending) for name, value in desired.options.items()]
    if takes_arguments:
        checks += [check_argument(draft.snapshot, argument, pending) for argument in desired.kernel_args]
    for setting in pending.dropped:
        is_wanted_again = setting in desired.kernel_args or argument_name(setting) in desired.parameters
        if not is_wanted_again and is_live(draft, setting):
            checks.append(
                Check(setting, Result.AWAITING_REBOOT, "still live, and the next boot will not have it")
            )
    checks += [Check(reason, Result.AWAITING_REBOOT, "changed since this boot") for reason in pending.reasons]
    draft.checks += checks
    return any(made.result == Result.AWAITING_REBOOT for made in checks)


def awaited_already(snapshot: Snapshot) -> tuple[Check, ...]:
    """What the host's present generation needs a reboot for, or its way back from a kernel."""
    draft, noted = Draft(snapshot), noted_in_this_boot(snapshot)
    if noted:
        pending = PendingBoot(True, noted["dropped"], noted["reasons"], {})
        check(draft, snapshot.applied, pending, takes_arguments=True)
    if snapshot.bad_kernel:
        draft.checks += next_kernel.waiting(snapshot)
    return tuple(made for made in draft.checks if made.result == Result.AWAITING_REBOOT)
