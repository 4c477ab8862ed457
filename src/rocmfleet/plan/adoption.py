"""Other people's files: retiring the lines that a profile has taken over, and reporting the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from rocmfleet.host import parameters, paths
from rocmfleet.host.edits import retirement_mark
from rocmfleet.plan import diffs, foreign, variables
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.foreign import Line
from rocmfleet.plan.results import Change, step
from rocmfleet.plan.variables import VariableLine
from rocmfleet.profile.merge import argument_name
from rocmfleet.profile.secrets import may_be_secret
from rocmfleet.profile.values import OVERRIDE_NAME


@dataclass(frozen=True)
class Remaining:
    """The foreign lines that will be in force once the plan is carried out."""

    modprobe: list[Line]
    variables: list[VariableLine]


@dataclass(frozen=True)
class Verdict:
    """Whether one physical line is commented out by us now, and whether it should be."""

    number: int
    raw: str
    retired: bool
    wanted: bool


def verdict_diff(path: str, flipped: Sequence[Verdict], *, private: bool) -> str:
    """The changed lines alone: the others may be private."""
    mark, diff = retirement_mark(path), f"--- {path}\n+++ {path}\n"
    for line in flipped:
        text = diffs.masked(line.raw) if private or may_be_secret(line.raw) else line.raw
        before, after = (mark + text, text) if line.retired else (text, mark + text)
        diff += f"@@ -{line.number} +{line.number} @@\n-{before}\n+{after}\n"
    return diff


def plan_file(draft: Draft, path: str, verdicts: Sequence[Verdict]) -> bool:
    """Plan the edit of one foreign file, and say whether the verdicts will then hold."""
    flipped = [line for line in verdicts if line.retired != line.wanted]
    if not flipped:
        return True
    if not draft.can_write(path):
        return False
    retiring = [line.number for line in flipped if line.wanted]
    do = step(
        "edits.retire", path=path, lines=[line.raw for line in verdicts if line.wanted], numbers=retiring
    )
    undo = step("edits.retire", path=path, lines=[line.raw for line in verdicts if line.retired])
    diff = verdict_diff(path, flipped, private=draft.snapshot["audience " + path] == "private")
    is_modprobe = path.endswith(".conf")
    action = "retire" if retiring else "restore"
    draft.changes.append(Change(path, action, diff, do, undo, boot=is_modprobe, login=not is_modprobe))
    return True


class Adoption:
    """Decides about each foreign line. A line that is retired stays so while its file is adopted."""

    def __init__(self, draft: Draft, desired: Desired, harmful_lines: Collection[str]) -> None:
        self.draft, self.desired, self.harmful_lines = draft, desired, harmful_lines
        generation = draft.snapshot.generation
        self.adopted = set(map(self.first_name, desired.adopt))
        recorded = [
            *draft.snapshot.state["watched"],
            *(generation["desired"].get("adopt", ()) if generation else ()),
        ]
        self.recorded = set(map(self.first_name, recorded))
        self.gone = self.recorded - {*draft.snapshot.each("modprobe"), *draft.snapshot.each("variables")}

    def first_name(self, path: str) -> str:
        return self.draft.snapshot["alias " + path] or path

    def stays_retired(self, line: Line | VariableLine) -> bool:
        """Whether a retired line stays so, although the profile does not adopt its file.

        Our marks in a file that we never edited are in a copy, which is not ours to change. If a file
        that we did edit is gone, they are taken to be in that file, under a new name.
        """
        if line.where in self.harmful_lines:
            return True
        if self.first_name(line.path) in self.recorded:
            return False
        renamed = {path for path in self.gone if dirname(path) == dirname(line.path)}
        if not renamed and self.draft.going_back:
            self.draft.warn(
                f"{line.path} has lines marked as retired, and the host has no record that we did that.",
                "They stay as they are. Take the marks out if you want them back.",
            )
        return not renamed or bool(renamed & self.adopted)

    def retires_option(self, line: Line) -> bool:
        if line.blocks_driver:
            wanted = self.desired.unblacklist and line.path.startswith(
                "/etc/"
            )  # Packages own the other folders.
        else:
            is_plain = line.retired or (line.sets_gpu_options and not line.obstacle)
            wanted = self.first_name(line.path) in self.adopted and is_plain
        return wanted or (line.retired and self.stays_retired(line))

    def retires_variable(self, line: VariableLine) -> bool:
        if line.path in self.adopted:
            return line.retired or not line.obstacle
        return line.retired and self.stays_retired(line)

    def plan_options(self) -> list[Line]:
        snapshot, unchanged = self.draft.snapshot, set()
        for path, text in snapshot.each("modprobe").items():
            is_concerned = self.desired.unblacklist or path in self.adopted or paths.RETIRED in text
            if is_concerned and path == self.first_name(path):
                verdicts = [
                    Verdict(number, raw, line.retired, self.retires_option(line))
                    for line in foreign.lines_of(path, text)
                    for number, raw in enumerate(line.raw, line.number)
                ]
                if not plan_file(self.draft, path, verdicts):
                    unchanged.add(path)
        return [
            line
            for line in foreign.modprobe_lines(snapshot)
            if not (line.retired if line.path in unchanged else self.retires_option(line))
        ]

    def plan_variables(self) -> list[VariableLine]:
        by_path, remaining = defaultdict(list), []
        for line in variables.judge(self.draft, self.adopted, self.desired.env):
            by_path[line.path].append(line)
        for path, lines in by_path.items():
            verdicts = [
                Verdict(line.number, line.raw, line.retired, self.retires_variable(line)) for line in lines
            ]
            if plan_file(self.draft, path, verdicts):
                remaining += [line for line in lines if not self.retires_variable(line)]
                self.tell_of_changes(
                    [line for line in lines if self.retires_variable(line) and not line.retired]
                )
            else:
                remaining += [line for line in lines if not line.retired]
        return remaining

    def tell_of_changes(self, retiring: Sequence[VariableLine]) -> None:
        """Say where a variable will not be what its retired line made it."""
        for line in retiring:
            if line.name not in self.desired.env:
                self.draft.warn(
                    f"{line.where} no longer sets {line.name}={line.value}, and the profile does not either."
                )
            elif self.desired.env[line.name] != line.value:
                self.draft.note(
                    f"{line.name} was {line.value} by {line.where}, and becomes the profile's value."
                )
            elif line.path != paths.ENVIRONMENT:
                self.draft.note(
                    f"{line.name} reached only the login shells that read {line.path}. "
                    "Every login now gets it, and so do SSH commands and cron."
                )
            else:
                self.draft.note(
                    f"{line.name} now also reaches login shells that skip PAM, as under `sudo -i`."
                )

    def tell_of_staying(self, remaining: Remaining) -> None:
        """Say which GPU settings of the adopted files are left alone."""
        staying = [
            (line.where, line.path, line.obstacle) for line in remaining.variables if line.concerns_gpu
        ]
        staying += [
            (line.where, line.path, line.obstacle) for line in remaining.modprobe if line.sets_gpu_options
        ]
        for where, path, obstacle in staying:
            if path in self.adopted and obstacle:
                self.draft.note(f"{where} stays as it is: {obstacle}.")


def plan(draft: Draft, desired: Desired, harmful_lines: Collection[str]) -> Remaining:
    """Plan the edits of foreign files. `harmful_lines` says where a retired line must not come back."""
    adoption, planned = Adoption(draft, desired, harmful_lines), len(draft.changes)
    remaining = Remaining(adoption.plan_options(), adoption.plan_variables())
    # It is news when a file is adopted or edited, and not on each run after that.
    if len(draft.changes) > planned or not adoption.adopted <= adoption.recorded:
        adoption.tell_of_staying(remaining)
    return remaining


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
    """Report the foreign lines that contradict the profile, or set an override that it does not ask for."""
    for line in remaining.variables:
        hint = (
            "Take the line out." if line.obstacle else "List that file under `adopt`, or take the line out."
        )
        if line.name in desired.env and line.value != desired.env[line.name]:
            later = line.path.startswith("/etc/profile.d/") and line.path > paths.SHELL
            winner = "it wins in login shells" if later else "ours wins"
            draft.warn(f"{line.where} sets {line.name} too; {winner}.", hint)
        elif OVERRIDE_NAME.fullmatch(line.name) and line.name not in desired.env:
            setting = line.name if line.value is None else f"{line.name}={line.value}"
            draft.warn(f"{line.where} sets {setting}, which the profile does not ask for.", hint)
