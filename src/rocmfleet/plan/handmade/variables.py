"""The variables that other people's files give to logins, and which of those lines can be taken over.

A line moves into a profile only if that leaves everybody's environment as it was. So its meaning has to
be plain: it always runs, its value is literal and no secret, and no line that stays touches its variable.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from rocmfleet.host import paths
from rocmfleet.host.mechanisms.adoption import find_dependents, retirement_mark
from rocmfleet.host.probe.configuration import GPU_PREFIXES, concerns_gpu
from rocmfleet.host.system import blocks
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade.shell_syntax import layout_of
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.secrets import may_be_secret
from rocmfleet.profile.values import OVERRIDE_NAME, variable_problem

NAME = re.compile(r"[ \t]*(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_]*)=")
WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SHELL_LITERAL = re.compile(r"""(?:'([^']*)'|"([^"$`\\]*)"|([\w@%+=:,./-]*));?(?:[ \t]+(?:#.*)?)?""")
# What pam_env, systemd and a shell that sources /etc/environment all read alike.
PAM_LITERAL = re.compile(r"""'([^'#$\\]*)'|"([^"#$`\\]*)"|([\w@%+=:,./-]*)""")
# The names that Debian 13's /etc/profile asks run-parts for.
ALWAYS_READ = re.compile(r"/etc/profile(\.d/[A-Za-z0-9_][A-Za-z0-9._-]*\.sh)?")
AUDIENCES = {"private": "not every user can read its file", "writable": "a user can change its file"}


@dataclass(frozen=True)
class VariableLine:
    """A line of a login script or of /etc/environment that is neither blank, a comment, nor ours."""

    path: str
    number: int
    raw: str
    """As in the file, less our mark."""
    retired: bool
    name: str
    """The variable that it begins by setting, if it does."""
    value: str | None
    """That variable's value, if it is literal and may be shown."""
    obstacle: str
    """Why it cannot be taken over, as the end of a sentence; empty if it can."""

    @property
    def where(self) -> str:
        return f"{self.path}:{self.number}"

    @property
    def gpu_words(self) -> list[str]:
        return [word for word in dict.fromkeys(WORD.findall(self.raw)) if word.startswith(GPU_PREFIXES)]

    @property
    def concerns_gpu(self) -> bool:
        return bool(self.gpu_words) or "/opt/rocm" in self.raw


def assignment(path: str, raw: str) -> tuple[str, str | None]:
    """The name that a line sets, and its value if that is all that the line does."""
    start = NAME.match(raw)
    if not start:
        return "", None
    literal = (PAM_LITERAL if path == paths.ENVIRONMENT else SHELL_LITERAL).fullmatch(raw, start.end())
    return start[1], "".join(literal.groups("")) if literal else None


def value_obstacle(raw: str, name: str, value: str | None) -> str:
    """Why a profile could not say what a line says, wherever the line stands."""
    if may_be_secret(raw):
        return "it may hold a secret, and every user can read what a profile sets"
    if raw.endswith("\r"):
        return "it has a Windows line ending, which becomes part of the value"
    if "\ufffd" in raw:
        return "it is not UTF-8"
    if value is None:
        return "it is not just one variable that is set to a literal value"
    if not name.startswith(GPU_PREFIXES):
        return f"{name} is not one of ROCm's own variables"
    # A malformed override stops ROCm from starting, so that line may go although no profile can say it.
    problem = None if OVERRIDE_NAME.fullmatch(name) else variable_problem(name, value)
    return f"its value {problem[0]}" if problem else ""


def pam_lines(text: str, written: str) -> Iterator[VariableLine]:
    lines = text.split("\n")
    ours = set(blocks.our_variables(lines, written))
    for index, line in enumerate(lines):
        raw = line.removeprefix(paths.RETIRED)
        if index in ours or not raw.strip() or raw.lstrip().startswith("#"):
            continue
        name, value = assignment(paths.ENVIRONMENT, raw)
        obstacle = value_obstacle(raw, name, value)
        if name != blocks.assigned_name(raw) or (index and lines[index - 1].rstrip().endswith("\\")):
            obstacle = obstacle or "pam_env does not read it as one variable"
        yield VariableLine(paths.ENVIRONMENT, index + 1, raw, raw != line, name, value, obstacle)


def script_lines(path: str, text: str) -> Iterator[VariableLine]:
    layout, mark = layout_of(text), retirement_mark(path)
    for number, line in enumerate(text.split("\n"), 1):
        raw = line.removeprefix(mark)
        if not raw.strip() or number in layout.comments:
            continue
        name, value = assignment(path, raw) if number in layout.commands else ("", None)
        obstacle = value_obstacle(raw, name, value)
        if not obstacle:
            if number not in layout.unconditional:
                obstacle = "it does not always run"
            elif path == paths.BASHRC:
                obstacle = "only interactive shells read it"
            elif not ALWAYS_READ.fullmatch(path):
                obstacle = "/etc/profile may pass over a file of this name"
            elif not re.match(r"[ \t]*export[ \t]", raw):
                obstacle = "it does not export the variable"
            elif number < layout.last_opaque:
                obstacle = f"line {layout.last_opaque} runs code that may read it"
        yield VariableLine(path, number, raw, raw != line, name, value, obstacle)


@lru_cache(maxsize=256)
def lines_of(path: str, text: str, written: str, audience: str) -> tuple[VariableLine, ...]:
    """One file's lines, each judged by itself. `written` is what we wrote to /etc/environment."""
    lines = []
    for line in pam_lines(text, written) if path == paths.ENVIRONMENT else script_lines(path, text):
        is_private = audience == "private" or may_be_secret(line.raw)
        value = None if is_private else line.value
        lines.append(replace(line, value=value, obstacle=AUDIENCES.get(audience) or line.obstacle))
    return tuple(lines)


def read(snapshot: Snapshot) -> list[VariableLine]:
    """The lines of every file, and of a file with two names only once."""
    return [
        line
        for path, file in snapshot.facts["login_scripts"].items()
        if file["first_name"] == path
        for line in lines_of(path, file["text"], snapshot.state["variables"], file["audience"])
    ]


def touches(word: str, name: str) -> bool:
    """`${!HSA_*}` and `grep HSA_` reach a variable by its prefix."""
    return word == name or (word.endswith("_") and name.startswith(word))


def may_run_later(script: str, other: str) -> bool:
    """Whether `script` may be read after another file. The order of /etc/profile.d depends on the locale."""
    if script == other:
        return False
    if not other.startswith("/etc/profile.d/") or script == "/etc/profile":
        return True
    collated = [re.sub(r"[^a-z0-9]", "", path.lower()) for path in (script, other)]
    return script.startswith("/etc/profile.d/") and (script > other or collated[0] >= collated[1])


def with_obstacles(
    draft: Draft, candidates: Collection[str] | None, decided: Collection[str]
) -> list[VariableLine]:
    """Every line, with the obstacles that other lines and files put in its way.

    `candidates` are the files to be taken over, or None for all. `decided` are the variables that the
    profile sets, so that it no longer matters if files disagree about them.
    """
    lines = read(draft.snapshot)
    live = [line for line in lines if not line.retired]
    staying = {word: line.where for line in live if line.obstacle for word in line.gpu_words}
    values = defaultdict(set)
    for line in live:
        if not line.obstacle:
            values[line.name].add(line.value)

    def obstacle_of(line: VariableLine) -> str:
        for word, where in staying.items():
            if touches(word, line.name):
                return f"{where}, which stays, also uses {line.name}"
        if len(values[line.name]) > 1 and line.name not in decided:
            return f"another line gives {line.name} another value"
        elsewhere = draft.ask(find_dependents)
        if elsewhere is None:
            return ""
        for word, path in elsewhere["mentions"].items():
            if touches(word, line.name):
                return f"{path} also uses {line.name}"
        for other in live:
            if other.name == line.name and other.path in elsewhere["sourced"]:
                return f"{elsewhere['sourced'][other.path]} reads {other.path} too"
        for path in elsewhere["opaque"]:
            if may_run_later(path, line.path):
                return f"{path} may run later, and runs code that cannot be read beforehand"
        return ""

    judged = []
    for line in lines:
        is_open = not (line.retired or line.obstacle) and (candidates is None or line.path in candidates)
        judged.append(replace(line, obstacle=obstacle_of(line)) if is_open else line)
    return judged


def outline(snapshot: Snapshot, path: str) -> str:
    """A stand-in for a file that plans alike, and holds only what concerns the GPU and is no secret."""
    file, written = snapshot.facts["login_scripts"][path], snapshot.state["variables"]
    text = file["text"]
    original = text.split("\n")
    kept = [line if blocks.is_marker(line) else "" for line in original]
    our_names = {*map(blocks.assigned_name, written.split("\n")), "LD_LIBRARY_PATH"}
    if path == paths.ENVIRONMENT:
        for index in blocks.our_variables(original, written):
            is_ours = original[index] in written.split("\n") or not may_be_secret(original[index])
            kept[index] = original[index] if is_ours else blocks.assigned_name(original[index]) + "="
    for line in lines_of(path, text, written, file["audience"]):
        is_gpu_setting = line.name.startswith(GPU_PREFIXES) and line.value is not None
        if line.retired:
            stand_in = retirement_mark(path) + (line.raw if is_gpu_setting else "")
        elif not line.obstacle:
            stand_in = line.raw
        elif is_gpu_setting and path != paths.ENVIRONMENT:
            stand_in = f"{line.name}='{line.value}'" if "'" not in str(line.value) else f"{line.name}=$HIDDEN"
        elif line.name and (line.name in our_names or concerns_gpu(line.name)):
            stand_in = f"{line.name}=" + "".join(f"${word}" for word in ("HIDDEN", *line.gpu_words))
        else:
            stand_in = " ".join([":", *(f"${word}" for word in line.gpu_words)]) if line.gpu_words else ""
        kept[line.number - 1] = stand_in
    return "\n".join(kept)
