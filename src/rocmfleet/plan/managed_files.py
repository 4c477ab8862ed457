"""The form that the whole files of ours have in common."""

HEADER = "# Managed by rocmfleet. Edits are overwritten; change the host's profile instead."


def managed(lines: list[str]) -> str | None:
    """The text of a file with these lines. With none it is None: the file should not exist."""
    return "\n".join([HEADER, *lines, ""]) if lines else None
