"""The mechanisms for the environment, rendered once for each reader, and for access to the GPU."""

from rocmfleet.host import paths
from rocmfleet.plan import render
from rocmfleet.plan.adoption import Remaining
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft, unified
from rocmfleet.plan.results import Change, Check, step
from rocmfleet.plan.snapshot import assignments


def split_block(text: str) -> tuple[str | None, str]:
    """Our block of /etc/environment, and what follows it."""
    _, begun, rest = ("\n" + text).partition("\n" + paths.BEGIN)
    block, _, after = rest.partition("\n")[2].partition(paths.END)
    return block if begun else None, after


def plan_pam(draft: Draft, desired: Desired, remaining: Remaining) -> None:
    variables = desired.variables
    for line in remaining.variables:
        theirs = line.path == paths.ENVIRONMENT and line.text.removeprefix("export ").startswith(
            "LD_LIBRARY_PATH="
        )
        if theirs and "LD_LIBRARY_PATH" in variables:
            del variables["LD_LIBRARY_PATH"]
            draft.warn(
                f"{line.where} sets LD_LIBRARY_PATH, "
                "so outside shells AMD's own programs keep the stock runtime.",
                "Take the line out.",
            )
    text = draft.snapshot["variables " + paths.ENVIRONMENT]
    (found, after), wanted = split_block(text), render.pam(variables)
    if found is not None and paths.END not in text:
        draft.refuse(
            f"{paths.ENVIRONMENT} has `{paths.BEGIN}` without `{paths.END}`.",
            "Put the closing line back after the last line of ours.",
        )
    outvoted = [name for name in variables if f"\n{name}=" in after.replace("\nexport ", "\n")]
    if found != wanted or outvoted:
        diff = (
            unified(paths.ENVIRONMENT, found or "", wanted or "")
            or f" our block moves below a line that sets {outvoted[0] if outvoted else 'nothing'}\n"
        )
        do, undo = (step("edits.block", path=paths.ENVIRONMENT, content=one) for one in (wanted, found))
        draft.changes.append(Change(paths.ENVIRONMENT, "update", diff, do, undo))


def check_service(draft: Draft, unit: str, wanted: dict[str, str]) -> None:
    answer = draft.ask(f"service {unit} {' '.join(sorted(wanted))}")
    found = assignments(answer or "")
    if not answer:
        draft.checks.append(Check(unit, "skipped", "not running"))
    elif differing := [name for name, value in wanted.items() if found.get(name) != value]:
        hint = (
            f"Run `systemctl restart {unit}` when it suits you. If that does not help, "
            "the unit's EnvironmentFile wins."
        )
        draft.checks.append(
            Check(
                unit, "awaiting-reboot", f"restart pending: it runs without our {', '.join(differing)}", hint
            )
        )
    else:
        draft.checks.append(Check(unit, "passed", "runs with the environment"))


def plan_services(draft: Draft, desired: Desired) -> None:
    wanted = {
        f"{paths.UNITS}/{unit}.d/{paths.UNIT_DROP_IN}": render.unit(desired) for unit in desired.services
    }
    found = [path for path in draft.snapshot.each("file") if path.startswith(paths.UNITS)]
    for path in sorted({*wanted, *found}):
        draft.own(path, wanted.get(path), "daemon-reload")
    draft.follow_up("daemon-reload")
    if desired.services and not draft.snapshot["systemd"]:
        draft.warn(
            f"systemd is not running here, so nothing reads the drop-ins for {', '.join(desired.services)}."
        )
    for unit in desired.services if desired.variables else ():
        check_service(draft, unit, desired.variables)


def plan(draft: Draft, desired: Desired, remaining: Remaining) -> None:
    draft.own(paths.SHELL, render.shell(desired))
    plan_pam(draft, desired, remaining)
    draft.own(paths.ONNX, render.onnx(desired))
    plan_services(draft, desired)
