"""Other people's files: retiring the lines that a profile has taken over, and reporting the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import adoption as on_host
from rocmfleet.host.mechanisms.modprobe import is_same_value
from rocmfleet.plan import diffs
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import modprobe_lines, variables
from rocmfleet.plan.handmade.modprobe_lines import Line
from rocmfleet.plan.handmade.variables import VariableLine
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.profile.merge import argument_name
from rocmfleet.profile.secrets import may_be_secret
from rocmfleet.profile.values import OVERRIDE_NAME


@dataclass(frozen=True)
class Remaining:
    """The foreign lines that will be in force once the plan is carried out."""

    modprobe: list[Line]
    variables: list[VariableLine]
    edited_options: list[str]
    """The modprobe.d files that the plan changes to get there."""


@dataclass(frozen=True)
class Verdict:
    """Whether one physical line is commented out by us now, and whether it should be."""

    number: int
    raw: str
    retired: bool
    wanted: bool


def verdict_diff(path: str, flipped: Sequence[Verdict], *, private: bool) -> str:
    """The changed lines alone: the others may be private."""
    mark, diff = on_host.retirement_mark(path), f"--- {path}\n+++ {path}\n"
    for line in flipped:
        text = diffs.masked(line.raw) if private or may_be_secret(line.raw) else line.raw
        before, after = (mark + text, text) if line.retired else (text, mark + text)
        diff += f"@@ -{line.number} +{line.number} @@\n-{before}\n+{after}\n"
    return diff


def edit_of(path: str, verdicts: Sequence[Verdict], *, is_private: bool) -> Change:
    flipped = [line for line in verdicts if line.retired != line.wanted]
    retiring = [line.number for line in flipped if line.wanted]
    edit = step(on_host.retire, path, [line.raw for line in verdicts if line.wanted], retiring)
    undo = step(on_host.retire, path, [line.raw for line in verdicts if line.retired])
    diff, is_modprobe = verdict_diff(path, flipped, private=is_private), path.endswith(".conf")
    action = Action.RETIRE if retiring else Action.RESTORE
    return Change(path, action, diff, edit, undo, boot=is_modprobe, login=not is_modprobe)


class Adoption:
    """Decides about each foreign line. A line that is retired stays so while its file is adopted."""

    def __init__(self, draft: Draft, desired: Desired, harmful_lines: Collection[str]) -> None:
        self.draft, self.desired, self.harmful_lines = draft, desired, harmful_lines
        snapshot = draft.snapshot
        self.edited: list[str] = []
        self.adopted = set(map(self.first_name, desired.adopt))
        self.recorded = set(map(self.first_name, [*snapshot.state["watched"], *snapshot.applied.adopt]))
        self.gone = self.recorded.difference(snapshot.foreign_files)

    def first_name(self, path: str) -> str:
        """A file that has several names goes by one of them."""
        file = self.draft.snapshot.foreign_files.get(path)
        return file["first_name"] if file else path

    def plan_file(self, path: str, verdicts: Sequence[Verdict]) -> bool:
        """Plan the edit of one foreign file, and say whether the verdicts will then hold."""
        if all(line.retired == line.wanted for line in verdicts):
            return True
        if not self.draft.can_write(path):
            return False
        is_private = self.draft.snapshot.foreign_files[path]["audience"] == "private"
        self.draft.add(edit_of(path, verdicts, is_private=is_private))
        self.edited.append(path)
        return True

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
            # Packages own the other folders.
            wanted = self.desired.unblacklist and line.path.startswith("/etc/")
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
        for path, file in snapshot.facts["modprobe_files"].items():
            text = file["text"]
            is_concerned = self.desired.unblacklist or path in self.adopted or paths.RETIRED in text
            if is_concerned and path == self.first_name(path):
                verdicts = [
                    Verdict(number, raw, line.retired, self.retires_option(line))
                    for line in modprobe_lines.lines_of(path, text)
                    for number, raw in enumerate(line.raw, line.number)
                ]
                if not self.plan_file(path, verdicts):
                    unchanged.add(path)
        return [
            line
            for line in modprobe_lines.modprobe_lines(snapshot)
            if not (line.retired if line.path in unchanged else self.retires_option(line))
        ]

    def plan_variables(self) -> list[VariableLine]:
        by_path, remaining = defaultdict(list), []
        for line in variables.with_obstacles(self.draft, self.adopted, self.desired.env):
            by_path[line.path].append(line)
        for path, lines in by_path.items():
            verdicts = [
                Verdict(line.number, line.raw, line.retired, self.retires_variable(line)) for line in lines
            ]
            if self.plan_file(path, verdicts):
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
    adoption = Adoption(draft, desired, harmful_lines)
    option_lines = adoption.plan_options()
    edited_options = list(adoption.edited)
    remaining = Remaining(option_lines, adoption.plan_variables(), edited_options)
    # It is news when a file is adopted or edited, and not on each run after that.
    if adoption.edited or not adoption.adopted <= adoption.recorded:
        adoption.tell_of_staying(remaining)
    return remaining


def blacklists(draft: Draft, desired: Desired, remaining: Remaining) -> list[str]:
    """What keeps the driver from loading at the next boot."""
    causes = []
    for line in remaining.modprobe:
        if line.blocks_driver:
            causes.append(f"{line.where} has `{line.text.strip()}`")
            ours = line.path.startswith("/etc/")
            hint = "Add the fix `remove-blacklist`." if ours else "Remove the package that brought the file."
            draft.warn(f"{causes[-1]}, so the driver does not load.", hint)
    for argument in modprobe_lines.blacklisting_arguments(draft.snapshot.arguments):
        if argument not in desired.kernel_args and not draft.snapshot.is_for_this_boot_only(argument):
            causes.append(f"the kernel command line has `{argument}`")
            draft.warn(
                f"The kernel command line has `{argument}`, so the driver does not load.",
                "Take it out of the boot loader's settings.",
            )
    return causes


def overridden_options(
    draft: Draft, desired: Desired, remaining: Remaining, ours: list[str]
) -> dict[str, str]:
    """Report foreign values for our options. Answer with those that win, and where they stand."""
    overridden, options = {}, desired.options
    for line in remaining.modprobe:
        for name, value in line.options.items():
            if name in options and not is_same_value(options[name], value):
                if basename(line.path) > basename(paths.MODPROBE):
                    overridden[name] = f"{line.where} sets {name}={value} and is read after ours"
                else:
                    draft.warn(
                        f"{line.where} sets {name}={value}; ours is read later and wins.",
                        "List that file under `adopt`.",
                    )
    for argument in draft.snapshot.arguments:
        name, value = argument_name(argument), argument.partition("=")[2]
        if name in options and argument not in ours and not is_same_value(options[name], value):
            overridden[name] = f"the kernel command line has {argument}, which beats modprobe.d"
    for name, why in overridden.items():
        draft.warn(f"{name}={options[name]} cannot take effect: {why}.", "Take that setting out.")
    return overridden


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
