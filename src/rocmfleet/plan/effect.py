"""Whether boot settings are in effect, or what they are waiting for."""

from dataclasses import dataclass

from rocmfleet.host import parameters, paths
from rocmfleet.plan import adoption, driver, foreign
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Check
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.merge import argument_name

ARGUMENT_FAILED = "The boot loader did not pass it on. Look at which entry it boots."


def options_in(text: str | None) -> dict[str, str]:
    return {
        name: value
        for line in foreign.lines_of(paths.MODPROBE, text or "")
        for name, value in line.options.items()
    }


def taken_away(draft: Draft, desired: Desired, remaining: adoption.Remaining) -> list[str]:
    """Settings that may be live and that nothing will ask for at the next boot."""
    snapshot = draft.snapshot
    before = options_in(snapshot.file(paths.MODPROBE)) if paths.MODPROBE in draft.contents else {}
    for line in foreign.modprobe_lines(snapshot):
        before = ({} if line.retired else line.options) | before
    after = {
        name: value for line in remaining.modprobe for name, value in line.options.items()
    } | desired.parameters
    options = [
        f"{name}={value}"
        for name, value in before.items()
        if name not in desired.parameters and after.get(name) != value
    ]
    earlier = snapshot.generation["desired"].get("kernel_args", []) if snapshot.generation else []
    return options + [one for one in earlier if one not in desired.kernel_args]


def is_live(snapshot: Snapshot, setting: str) -> bool:
    module, _, name = argument_name(setting).partition(".")
    value = (snapshot.live(module) or {}).get(name)
    return setting in snapshot.arguments or (
        value is not None and parameters.same(setting.partition("=")[2], value)
    )


@dataclass(frozen=True)
class Outlook:
    """What stands between the boot settings on disk and those in effect."""

    unbooted: bool
    dropped: list[str]
    reasons: list[str]
    beaten: dict[str, str]
    """Options that a foreign setting overrides, and where that stands."""


def foresee(draft: Draft, desired: Desired, remaining: adoption.Remaining, *, new_driver: bool) -> Outlook:
    """From this plan's changes, and from those that the host has noted since it booted."""
    snapshot = draft.snapshot
    noted = snapshot.state["boot"] if snapshot.state["boot"].get("id") == snapshot.boot_id else {}
    dropped = sorted(
        {*(taken_away(draft, desired, remaining) if draft.changes_boot else ()), *noted.get("dropped", ())}
    )
    unblocked = (
        desired.unblacklist
        and snapshot.live("amdgpu") is None
        and any(line.blocks_driver and not line.retired for line in foreign.modprobe_lines(snapshot))
    )
    return Outlook(
        unbooted=draft.changes_boot or bool(noted),
        dropped=dropped,
        reasons=sorted(
            {*[driver.TARGET] * (new_driver or (unblocked and draft.changes_boot)), *noted.get("reasons", ())}
        ),
        beaten=adoption.overridden_options(draft, desired, remaining, dropped),
    )


def check_parameter(draft: Draft, name: str, value: str, outlook: Outlook) -> Check:
    module, _, parameter = name.partition(".")
    draft.ask("live " + module)
    live = draft.snapshot.live(module)
    found = (live or {}).get(parameter)
    if found is not None and parameters.same(value, found):
        return Check(name, "passed", f"{found} is live")
    now = (
        f"{found} is live"
        if found is not None
        else f"{module} is not loaded"
        if live is None
        else "the loaded module does not show it"
    )
    if name in outlook.beaten:
        return Check(name, "failed", f"{now}: {outlook.beaten[name]}", "Take that setting out.")
    if outlook.unbooted:
        return Check(name, "awaiting-reboot", f"{now}; {value} is set")
    if found is None:
        return Check(name, "not-checked", now)
    return Check(
        name,
        "failed",
        f"{now}, not {value}",
        "Reboot; if it stays so, something else sets it, or the driver rejects the value.",
    )


def check(draft: Draft, desired: Desired, outlook: Outlook, *, arguments: bool) -> bool:
    """Say whether a reboot is needed."""
    snapshot = draft.snapshot
    checks = [check_parameter(draft, name, value, outlook) for name, value in desired.options.items()]
    for argument in desired.kernel_args if arguments else ():
        if argument in snapshot.arguments:
            checks.append(Check(argument, "passed", "in /proc/cmdline"))
        elif outlook.unbooted:
            checks.append(Check(argument, "awaiting-reboot", "not yet in /proc/cmdline"))
        else:
            checks.append(Check(argument, "failed", "not in /proc/cmdline", ARGUMENT_FAILED))
    for setting in outlook.dropped:
        if "." in argument_name(setting):
            draft.ask("live " + setting.partition(".")[0])
        wanted_again = setting in desired.kernel_args or argument_name(setting) in desired.parameters
        if not wanted_again and is_live(snapshot, setting):
            checks.append(Check(setting, "awaiting-reboot", "no longer set, but still live"))
    checks += [Check(reason, "awaiting-reboot", "changed since this boot") for reason in outlook.reasons]
    draft.checks += checks
    return any(one.result == "awaiting-reboot" for one in checks)
