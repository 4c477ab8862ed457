"""The mechanism for the environment, rendered once for each reader."""

from collections.abc import Collection
from dataclasses import replace

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import environment as on_host
from rocmfleet.host.probe import configuration, sessions
from rocmfleet.host.records import Trigger
from rocmfleet.host.system import blocks
from rocmfleet.plan import diffs
from rocmfleet.plan.draft import COPY_KEPT, Draft
from rocmfleet.plan.mechanisms import environment_files
from rocmfleet.plan.mechanisms.adoption import Remaining
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change, Check, Result
from rocmfleet.profile.values import code_folders

# sshd starts no session with 1,000 variables. It, PAM and the client add some of their own.
MAX_HOST_VARIABLES = 700
MAX_HOST_BYTES = 96 << 10


def without_open_folders(draft: Draft, desired: Desired, accepted: Collection[str]) -> Desired:
    """Leave out the search folders that a user could put code in: root's own logins search them too."""
    env, prepend = dict(desired.env), {name: list(folders) for name, folders in desired.prepend.items()}
    for name, folder in code_folders(desired.env, desired.prepend):
        if name in accepted or folder in accepted:
            continue
        if open_path := draft.ask(configuration.search_folder, folder):
            message = (
                f"{folder} was left out of {name}: a user other than root can write to {open_path}, "
                "and root's and administrators' logins would run code from there."
            )
            if draft.going_back:
                draft.warn(message, "Make it root's alone.")
            else:
                draft.refuse_step(message, "Make it root's alone.", risk=folder)
            if name in prepend:
                prepend[name].remove(folder)
            else:
                env.pop(name, None)
    return replace(desired, env=env, prepend=prepend)


def require_room(draft: Draft, before: str, after: str) -> bool:
    """Say whether logins can bear /etc/environment as it would be, other people's lines included."""

    def count(text: str) -> int:
        return len(set(map(blocks.assigned_name, text.split("\n"))) - {""})

    too_many = count(after) > max(MAX_HOST_VARIABLES, count(before))
    if too_many or len(after) > max(MAX_HOST_BYTES, len(before)):
        draft.obstruct(
            f"{paths.ENVIRONMENT} would have {count(after)} variables in {len(after) >> 10} KiB. "
            f"The limit is {MAX_HOST_VARIABLES} in {MAX_HOST_BYTES >> 10} KiB; logins fail not far above it.",
            "Take some out of that file or of the profile.",
        )
        return False
    return True


def block_diff(lines: list[str], ours: list[int], written: str, wanted: str | None) -> str:
    """The diff of /etc/environment. It has no context, as the other lines may be private."""
    known = {*written.split("\n"), *(wanted or "").split("\n")}
    names = set(map(blocks.assigned_name, known)) - {""}
    shown = []
    for index, line in enumerate(lines):
        if index in ours:
            shown.append(diffs.with_foreign_masked(line, known, names))
        else:
            shown.append(line if blocks.is_marker(line) else diffs.masked(line))
    return diffs.unified(
        paths.ENVIRONMENT, "\n".join(shown), blocks.rewritten(shown, ours, wanted), context=0
    )


def plan_pam(draft: Draft, desired: Desired, remaining: Remaining) -> None:
    """Keep our variables in a block of /etc/environment, below any other line that sets one of them."""
    variables = desired.variables
    theirs = [line for line in remaining.variables if line.path == paths.ENVIRONMENT]
    for line in theirs:
        if line.name == "LD_LIBRARY_PATH" and line.name in variables:
            del variables[line.name]
            draft.warn(
                f"{line.where} sets LD_LIBRARY_PATH, "
                "so outside shells AMD's own programs keep the stock runtime.",
                "Take the line out.",
            )
    text = draft.snapshot.facts["login_scripts"][paths.ENVIRONMENT]["text"]
    written = draft.snapshot.state["variables"]
    lines, wanted = text.split("\n"), environment_files.pam(variables)
    if not (wanted or written):
        if any(map(blocks.is_marker, lines)):
            draft.warn(
                f"{paths.ENVIRONMENT} has our markers, but the host has no record that the block is ours.",
                "It is left as it is. Delete it if it is not needed.",
            )
        return
    ours = blocks.our_variables(lines, written + (wanted or ""))
    inside = blocks.between_markers(lines)
    for line in (line for line in theirs if line.number - 1 in inside and line.number - 1 not in ours):
        draft.note(
            f"{line.where} is between our markers but is not ours, so it is kept: {diffs.masked(line.raw)}"
        )
    present = "".join(lines[index] + "\n" for index in ours) or None
    position = {blocks.assigned_name(lines[index]): index for index in ours}
    outvoted = [
        line for line in theirs if line.number - 1 > position.get(blocks.assigned_name(line.raw), len(lines))
    ]
    is_recorded = set(position) == set(map(blocks.assigned_name, written.splitlines()))
    if present == wanted and is_recorded and not outvoted:
        return
    if not draft.can_write(paths.ENVIRONMENT) or not require_room(
        draft, text, blocks.rewritten(lines, ours, wanted)
    ):
        return
    diff = block_diff(lines, ours, written, wanted) or " our lines are recorded as they stand\n"
    if outvoted:
        diff += f" our block moves below line {outvoted[0].number}, which sets one of our variables too\n"
    if on_host.were_edited(lines, ours, written + (wanted or "")):
        diff += COPY_KEPT
    write, undo = step(on_host.write_block, wanted), step(on_host.write_block, present)
    draft.add(Change(paths.ENVIRONMENT, Action.UPDATE, diff, write, undo, login=True))


def check_service(draft: Draft, unit: str, wanted: dict[str, str]) -> None:
    service = draft.ask(sessions.service, unit, sorted(wanted))
    if not (service and service["is_running"]):
        draft.checks.append(Check(unit, Result.SKIPPED, "not running"))
    elif differing := [name for name, value in wanted.items() if service["variables"].get(name) != value]:
        hint = (
            f"Run `systemctl restart {unit}` when it suits you. If that does not help, "
            "the unit's EnvironmentFile wins."
        )
        draft.checks.append(
            Check(
                unit,
                Result.AWAITING_REBOOT,
                f"restart pending: it runs without our {', '.join(differing)}",
                hint,
            )
        )
    else:
        draft.checks.append(Check(unit, Result.PASSED, "runs with the environment"))


def plan_services(draft: Draft, desired: Desired) -> None:
    wanted = {
        f"{paths.UNITS}/{unit}.d/{paths.UNIT_DROP_IN}": environment_files.unit(desired)
        for unit in desired.services
    }
    present = [
        path
        for path in draft.snapshot.facts["named_files"]
        if path.endswith(".d/" + paths.UNIT_DROP_IN) and path.startswith(paths.UNITS)
    ]
    for path in sorted({*wanted, *present}):
        draft.own(path, wanted.get(path), Trigger.DAEMON_RELOAD)
    draft.fire(Trigger.DAEMON_RELOAD)
    if desired.services and not draft.snapshot.facts["has_systemd"]:
        draft.warn(
            f"systemd is not running here, so nothing reads the drop-ins for {', '.join(desired.services)}."
        )
    if desired.variables:
        for unit in desired.services:
            check_service(draft, unit, desired.variables)


def plan(draft: Draft, desired: Desired, remaining: Remaining, accepted: Collection[str]) -> None:
    """Plan the files for each reader of the environment. `accepted` is the profile's `accept_risk`."""
    desired = without_open_folders(draft, desired, accepted)
    draft.own(paths.SHELL, environment_files.shell(desired), login=True)
    plan_pam(draft, desired, remaining)
    draft.own(paths.ONNX, environment_files.onnx(desired))
    plan_services(draft, desired)
