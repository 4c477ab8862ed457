"""Entry files of the Boot Loader Specification, as systemd-boot and Red Hat's GRUB read them.

These functions only work on text. kernel-install gives each new entry the line of /etc/kernel/cmdline,
so that file takes the same edits as an entry.
"""

from __future__ import annotations

import os
import re
from typing import Mapping

from rocmfleet.host.platforms.entries import Entry, kernel_in, words

# systemd-boot counts an entry's tries in the name of its file, as in `name+2-1.conf`.
COUNTER = re.compile(r"\+([0-9]+)(-[0-9]+)?(?=\.conf$)")


def values(text: str, key: str) -> list[str]:
    return re.findall(rf"(?m)^[ \t]*{key}[ \t]+(.*?)\s*$", text)


def value(text: str, key: str) -> str:
    return "".join(values(text, key)[-1:])


def is_entry(path: str) -> bool:
    return path.endswith(".conf")


def lasting_name(path: str) -> str:
    """A file's path without a count of tries."""
    return COUNTER.sub("", path)


def arguments_in(path: str, text: str) -> list[str]:
    if is_entry(path):
        return words(" ".join(values(text, "options")))
    return words(" ".join(line for line in text.split("\n") if not line.lstrip().startswith("#")))


def entries(files: Mapping[str, str]) -> list[Entry]:
    """The entries among these files. The id of each is the name of its file, without `.conf`."""
    listed = []
    for path, text in files.items():
        if is_entry(path):
            name, image = os.path.basename(lasting_name(path))[: -len(".conf")], value(text, "linux")
            kernel = kernel_in(image) or value(text, "version")
            listed.append(
                Entry(name, value(text, "title") or name, kernel, arguments_in(path, text), bool(image), path)
            )
    return listed


def end_of_kernels_part(path: str, text: str) -> int | None:
    """Where the kernel's last argument ends: at a `--`, after which come init's, or else after them all."""
    pattern, end = (
        r"(?m)^[ \t]*options[ \t].*?(?=\s*$)" if is_entry(path) else r"(?m)^[ \t]*[^#\s].*?(?=\s*$)",
        None,
    )
    for line in re.finditer(pattern, text):
        if separator := re.search(r"(^|[ \t])--(?!\S)", line[0]):
            return line.start() + separator.start()
        end = line.end()
    return end


def with_argument(path: str, text: str, argument: str) -> str:
    """The file with one more argument for the kernel, after its others."""
    end = end_of_kernels_part(path, text)
    if end is None:
        opening = text if text.endswith("\n") or not text else text + "\n"
        return f"{opening}{'options ' if is_entry(path) else ''}{argument}\n"
    spaced = f"{argument} " if text[end:].startswith("--") else f" {argument}"
    return text[:end] + spaced + text[end:]


def without_argument(path: str, text: str, argument: str) -> str:
    """The file without the kernel's last copy of an argument, and otherwise byte for byte as it is."""
    lines, word = text.split("\n"), re.escape(argument)
    end = text[: end_of_kernels_part(path, text) or 0]
    for place in reversed(range(end.count("\n") + 1)):
        line = lines[place]
        if line.split() == (["options", argument] if is_entry(path) else [argument]):
            del lines[place]
            break
        limit = len(end.split("\n")[place])
        copies = list(re.finditer(rf"[ \t]{word}(?!\S)|^{word} ", line[: limit + 1]))
        if copies and arguments_in(path, line):
            lines[place] = line[: copies[-1].start()] + line[copies[-1].end() :]
            break
    return "\n".join(lines)
