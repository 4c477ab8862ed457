"""The mechanisms for module options and kernel arguments, and whether they are in effect."""

import json
from dataclasses import dataclass

from rocmfleet.host import parameters, paths
from rocmfleet.plan import adoption, foreign, images, render
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, Check, step
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.problems import suggest
from rocmfleet.profile.merge import argument_name

TRIAL = "trial boot"
KERNEL_BYTES = 32 << 20  # vmlinuz, System.map and config of one more kernel.
ARGUMENT_FAILED = "The boot loader did not pass it on. Look at which entry it boots."


def validate(draft: Draft, desired: Desired) -> None:
    """Against every kernel, as any can be booted; only the next one has to know each name."""
    upcoming = draft.snapshot.next_kernel
    for kernel in draft.snapshot.kernels:
        is_next = upcoming is not None and kernel == upcoming.version
        for name, value in desired.parameters.items():
            module, _, parameter = name.partition(".")
            described = draft.ask(f"modinfo {kernel} {module}")
            known = parameters.types(described or "")
            if parameter in known:
                if expected := parameters.objection(known[parameter], value):
                    draft.refuse(
                        f"{name}={value} would stop {module} from loading on {kernel}: it takes {expected}.",
                        "Correct the value.",
                    )
            elif is_next and described:
                draft.refuse(
                    f"The {module} of {kernel}, which boots next, has no parameter `{parameter}`.",
                    suggest(parameter, known),
                )
            elif is_next and described is not None:
                draft.refuse(f"{kernel}, which boots next, has no module `{module}`.", "Check its name.")


def plan_options(draft: Draft, desired: Desired, *, new_driver: bool) -> None:
    snapshot = draft.snapshot
    if desired.module_options and not snapshot.kernels:
        draft.refuse_step(
            "Module options were left out: /boot has no kernel to check them against.",
            "They need Debian's or Fedora's layout of /boot.",
        )
        return
    if new_driver and desired.module_options:
        check = step(
            "parameters.require_parsable", kernels=list(snapshot.kernels), options=desired.module_options
        )
        draft.changes.append(Change("module options", "", step=check))
    # Dracut fails over a listed file that is missing, so its drop-in comes last and goes first.
    files = [
        (paths.MODPROBE, render.modprobe(desired)),
        (paths.DRACUT, render.dracut(desired) if images.uses_dracut(snapshot) else None),
    ]
    for path, content in files if desired.module_options else reversed(files):
        draft.own(path, content, boot=True)


def plan_arguments(draft: Draft, desired: Desired) -> bool:
    """Say whether the host can take them."""
    snapshot, wanted = draft.snapshot, desired.kernel_args
    if snapshot.has("grubby") and not snapshot["grub-menu"]:
        added = snapshot.state["kernel_args"]
        entries = (draft.ask("grubby") or "").splitlines() if wanted else []
        missing = [
            one for one in wanted if one not in added or any(one not in entry.split() for entry in entries)
        ]
        diff = "".join(
            [*(f"-{one}\n" for one in added if one not in wanted), *(f"+{one}\n" for one in missing)]
        )
        if diff:
            draft.changes.append(
                Change(
                    "kernel arguments", "update", diff, step("grub.set_arguments", wanted=wanted), boot=True
                )
            )
        return True
    if not snapshot.has("update-grub") and wanted:
        draft.refuse_step(
            f"{' '.join(wanted)} was left out: the host has neither update-grub nor grubby.",
            "Add it in the host's own boot loader.",
        )
        return False
    draft.own(paths.GRUB, render.grub(desired), "update-grub", boot=True)
    in_menu = snapshot["grub-menu"].split()
    draft.follow_up(
        "update-grub", stale=bool(in_menu) and any(one not in in_menu for one in wanted), boot=True
    )
    return True


def options_in(text: str | None) -> dict[str, str]:
    return {
        name: value
        for line in foreign.lines_of(paths.MODPROBE, text or "")
        for name, value in line.options.items()
    }


def taken_away(draft: Draft, desired: Desired, remaining: adoption.Remaining) -> list[str]:
    """Settings that may be live and that nothing will ask for at the next boot."""
    snapshot = draft.snapshot
    before = options_in(snapshot.file(paths.MODPROBE))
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


def plan_trial(draft: Draft, desired: Desired, dropped: list[str], *, new_driver: bool) -> int:
    """Answer with the bytes of /boot that the trial reserves."""
    snapshot = draft.snapshot
    running = snapshot.kernels.get(snapshot.running)
    obstacle, links = "", True
    if not (snapshot["grub-menu"] and snapshot.has("update-grub")):
        obstacle = "it needs GRUB with update-grub"
    elif not snapshot["systemd"]:
        obstacle = "it needs systemd"
    elif not snapshot.state["trial"] and not (running and running.image_signature):
        obstacle = "the running kernel is no longer in /boot"
    else:
        found = json.loads(draft.ask("grub") or '{"obstacle": "", "links": true}')
        obstacle, links = found["obstacle"], found["links"]
    if obstacle:
        draft.note(
            f"No trial boot is possible here, as {obstacle}.",
            "If the host does not come back, it will need someone at its console.",
        )
        return 0
    changing = sorted(
        {*desired.parameters, *(argument_name(one) for one in dropped if "." in argument_name(one))}
    )
    arm = step("trial.arm", changing=changing, expected=desired.parameters, new_driver=new_driver)
    diff = " one try at the next boot; if it fails, the host goes back to its last good settings\n"
    if new_driver:
        module = running.patched if running and running.patched else "that the kernel ships"
        diff += f" and to the amdgpu module {module}\n"
    draft.changes.append(Change(TRIAL, "arm", diff, arm, first=True))
    draft.follow_up(
        "update-grub",
        stale=not snapshot.state["trial"],
    )
    if not running or snapshot.state["trial"]:
        return 0
    return images.size(running) + KERNEL_BYTES * (1 if links else 2)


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
