"""Just enough of the shell's grammar to tell which lines of a script always run, each by itself.

Nothing is evaluated. A script that this cannot follow to its end has no such lines.
"""

import re
from dataclasses import dataclass, field

CLOSER_OF = {
    "if": "fi",
    "case": "esac",
    "{": "}",
    **dict.fromkeys(("for", "while", "until", "select"), "done"),
}
BEFORE_A_COMMAND = (
    "if",
    "then",
    "elif",
    "else",
    "while",
    "until",
    "do",
    "{",
    "!",
    "time",
    "command",
    "builtin",
)
LEAVING = ("return", "exit", "exec", "break", "continue", "logout")
SOURCING = (".", "source", "eval")
OPERATOR = re.compile(r"&&|\|\||\|&|;;&?|;&|<<<|<<-?|[<>]&|&>|[;&|()<>]")
CONTINUING = ("&&", "||", "|", "|&")
BLANK = re.compile(r"[ \t]+|\\\n")
ORDINARY = re.compile(r"""[^ \t\n;&|()<>'"`$\\]+""")
SINGLE_QUOTED = re.compile(r"'[^']*'|\$'(?:[^'\\]|\\.)*'", re.DOTALL)
BACKQUOTED = re.compile(r"`(?:[^`\\]|\\.)*`", re.DOTALL)
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


class UnfollowableError(Exception):
    """The script has a quote, a here-document or a compound command that never ends."""


@dataclass
class Layout:
    """Line numbers, from 1."""

    commands: set[int] = field(default_factory=set)
    """Lines on which a command begins, rather than going on from the line above."""
    unconditional: set[int] = field(default_factory=set)
    """Those of them that are outside any `if`, loop, function or list, and that nothing returns before."""
    comments: set[int] = field(default_factory=set)
    last_opaque: int = 0
    """The last line that sources a file, evaluates text or substitutes a command's output."""


class Scanner:
    def __init__(self, text: str) -> None:
        self.text, self.position, self.layout = text, 0, Layout()
        self.counted_to, self.lines_counted = 0, 1
        self.may_have_left = False
        self.here_documents: list[tuple[str, bool]] = []

    @property
    def line(self) -> int:
        self.lines_counted += self.text.count("\n", self.counted_to, self.position)
        self.counted_to = self.position
        return self.lines_counted

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.position)
        if not match:
            return ""
        self.position = match.end()
        return match[0]

    def at(self, prefix: str) -> bool:
        return self.text.startswith(prefix, self.position)

    def skip_expansion(self) -> bool:
        """Pass over an escape, a substitution or a `${...}`, if one starts here."""
        if self.at("\\"):
            self.position += 2
        elif self.at("`"):
            self.layout.last_opaque = self.line
            if not self.take(BACKQUOTED):
                raise UnfollowableError
        elif self.at("$("):
            self.layout.last_opaque = self.line
            self.position += 2
            self.scan_commands(nested=True)
        elif self.at("${"):
            self.position += 2
            self.skip_until("}")
        else:
            return False
        return True

    def skip_until(self, closer: str) -> None:
        """Pass over the rest of a double-quoted string or of a `${...}`."""
        while not self.at(closer):
            if self.position >= len(self.text):
                raise UnfollowableError
            if self.at('"'):
                self.position += 1
                self.skip_until('"')
            elif closer == "}" and self.at("'"):
                raise UnfollowableError  # Shells disagree about whether it quotes here.
            elif not self.skip_expansion():
                self.position += 1
        self.position += 1

    def take_word(self) -> str:
        start = self.position
        while True:
            if self.take(ORDINARY) or self.take(SINGLE_QUOTED) or self.skip_expansion():
                continue
            if self.at('"'):
                self.position += 1
                self.skip_until('"')
            elif self.at("'"):
                raise UnfollowableError
            elif self.at("$"):
                self.position += 1
            else:
                return self.text[start : self.position]

    def skip_here_documents(self) -> None:
        for delimiter, strips_tabs in self.here_documents:
            pattern = re.compile(
                ("^\t*" if strips_tabs else "^") + re.escape(delimiter) + "$\n?", re.MULTILINE
            )
            end = pattern.search(self.text, self.position)
            if not end:
                raise UnfollowableError
            self.position = end.end()
        self.here_documents = []

    def note_command_word(self, word: str, closers: list[str]) -> None:
        if word in CLOSER_OF:
            closers.append(CLOSER_OF[word])
        elif closers[-1:] == [word]:
            closers.pop()
        elif word in CLOSER_OF.values():
            raise UnfollowableError
        elif word in LEAVING:
            self.may_have_left = True
        elif word in SOURCING:
            self.layout.last_opaque = self.line

    def scan_commands(self, *, nested: bool = False) -> None:
        """Read to the end of the text, or if `nested`, to the end of a `$(...)`."""
        closers: list[str] = []
        at_command, line_is_new, continued = True, not nested, False
        while self.position < len(self.text):
            if self.take(BLANK):
                continue
            if self.at("\n"):
                self.position += 1
                self.skip_here_documents()
                at_command = line_is_new = True
                continue
            if self.at("#"):
                if line_is_new:
                    self.layout.comments.add(self.line)
                self.take(re.compile(r".*"))
                continue
            if line_is_new:
                self.layout.commands.add(self.line)
                if not (nested or closers or continued or self.may_have_left):
                    self.layout.unconditional.add(self.line)
            line_is_new = False
            operator = self.take(OPERATOR)
            # `name()` is followed by the function's body, perhaps on the next line.
            continued = operator in CONTINUING or self.text.endswith("()", 0, self.position)
            if operator in ("<<", "<<-"):
                self.take(BLANK)
                self.here_documents.append((re.sub(r"""['"\\]""", "", self.take_word()), operator == "<<-"))
            elif operator == "(":
                closers.append(")")
            elif operator == ")" and closers[-1:] == [")"]:
                closers.pop()
            elif operator == ")" and closers[-1:] != ["esac"]:
                if nested and not closers:
                    return
                raise UnfollowableError
            if operator:
                at_command = not set(operator) & set("<>")
                continue
            word = self.take_word()
            if at_command or word == "{":
                self.note_command_word(word, closers)
            at_command = word == "{" or (
                at_command and bool(word in BEFORE_A_COMMAND or ASSIGNMENT.match(word))
            )
        if nested or closers or self.here_documents:
            raise UnfollowableError


def layout_of(script: str) -> Layout:
    scanner = Scanner(script)
    try:
        scanner.scan_commands()
    except (UnfollowableError, RecursionError):
        scanner.layout.unconditional.clear()
    return scanner.layout
