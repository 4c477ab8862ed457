"""Other people's files: retiring the lines that a profile has taken over, and reporting the rest."""

from dataclasses import dataclass
from posixpath import basename

from rocmfleet.host import parameters, paths
from rocmfleet.host.edits import retirement_mark
from rocmfleet.plan import foreign
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.foreign import Line
from rocmfleet.plan.results import Change, step
from rocmfleet.profile.merge import argument_name
from rocmfleet.profile.values import OVERRIDE_NAME


@dataclass(frozen=True)
class Remaining:
    """The foreign lines that will be in force once the plan is carried out."""

    modprobe: list[Line]
    variables: list[Line]


def should_retire(line: Line, desired: Desired) -> bool:
    if desired.unblacklist and line.blocks_driver:
        return line.path.startswith("/etc/")  # Packages own the other folders.
    return line.path in desired.adopt and line.adoptable


def retire(draft: Draft, path: str, lines: list[Line], desired: Desired) -> None:
    """The diff has the changed lines alone: the others may be private."""
    flipped = [line for line in lines if line.retired != should_retire(line, desired)]
    if not flipped:
        return
    mark, diff = retirement_mark(path), f"--- {path}\n+++ {path}\n"
    for line in flipped:
        for number, raw in enumerate(line.raw, line.number):
            before, after = (mark + raw, raw) if line.retired else (raw, mark + raw)
            diff += f"@@ -{number} +{number} @@\n-{before}\n+{after}\n"
    wanted = [raw for line in lines if should_retire(line, desired) for raw in line.raw]
    found = [raw for line in lines if line.retired for raw in line.raw]
    do, undo = (step("edits.retire", path=path, lines=raws) for raws in (wanted, found))
    action = "retire" if wanted else "restore"
    draft.changes.append(Change(path, action, diff, do, undo, boot=path.endswith(".conf")))


def plan(draft: Draft, desired: Desired) -> Remaining:
    snapshot = draft.snapshot
    for path, text in (snapshot.each("modprobe") | snapshot.each("variables")).items():
        if desired.unblacklist or path in desired.adopt or paths.RETIRED in text:
            retire(draft, path, list(foreign.lines_of(path, text)), desired)
    found = foreign.modprobe_lines(snapshot), foreign.variable_lines(snapshot)
    return Remaining(*([line for line in lines if not should_retire(line, desired)] for lines in found))


def blacklists(draft: Draft, desired: Desired, remaining: Remaining) -> list[str]:
    """What keeps the driver from loading at the next boot."""
    found = []
    for line in remaining.modprobe:
        if line.blocks_driver:
            found.append(f"{line.where} has `{line.text.strip()}`")
            ours = line.path.startswith("/etc/")
            hint = "Add the fix `remove-blacklist`." if ours else "Remove the package that brought the file."
            draft.warn(f"{found[-1]}, so the driver does not load.", hint)
    for argument in foreign.blacklisting_arguments(draft.snapshot.arguments):
        if argument not in desired.kernel_args:
            found.append(f"the kernel command line has `{argument}`")
            draft.warn(
                f"The kernel command line has `{argument}`, so the driver does not load.",
                "Take it out of the boot loader's settings.",
            )
    return found


def overridden_options(
    draft: Draft, desired: Desired, remaining: Remaining, ours: list[str]
) -> dict[str, str]:
    """Report foreign values for our options. Answer with those that win, and where they stand."""
    beaten, options = {}, desired.options
    for line in remaining.modprobe:
        for name, value in line.options.items():
            if name in options and not parameters.same(options[name], value):
                if basename(line.path) > basename(paths.MODPROBE):
                    beaten[name] = f"{line.where} sets {name}={value} and is read after ours"
                else:
                    draft.warn(
                        f"{line.where} sets {name}={value}; ours is read later and wins.",
                        "List that file under `adopt`.",
                    )
    for argument in draft.snapshot.arguments:
        name, value = argument_name(argument), argument.partition("=")[2]
        if name in options and argument not in ours and not parameters.same(options[name], value):
            beaten[name] = f"the kernel command line has {argument}, which beats modprobe.d"
    for name, why in beaten.items():
        draft.warn(f"{name}={options[name]} cannot take effect: {why}.", "Take that setting out.")
    return beaten


def stray_variables(draft: Draft, desired: Desired, remaining: Remaining) -> None:
    for line in remaining.variables:
        name, value = line.variable or ("", "")
        hint = "List that file under `adopt`, or take the line out."
        if name in desired.env and value != desired.env[name]:
            later = line.path.startswith("/etc/profile.d/") and line.path > paths.SHELL
            draft.warn(
                f"{line.where} sets {name} too; {'it wins in login shells' if later else 'ours wins'}.", hint
            )
        elif OVERRIDE_NAME.fullmatch(name) and name not in desired.env:
            draft.warn(f"{line.where} sets {name}={value}, which the profile does not ask for.", hint)
