"""The parts of the docs that come from data. `python -m tests.support.docs` rewrites them."""

import re

from rocmfleet.fixes.fix import catalogue
from rocmfleet.profile.schema import schema
from rocmfleet.report import reference
from tests.support.fleet import ROOT


def fill(text, name, lines):
    filled, count = re.subn(
        rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)",
        lambda found: found[1] + "\n".join(lines) + "\n" + found[2],
        text,
    )
    assert count == 1
    return filled


def pages():
    def page(name):
        return (ROOT / "docs" / name).read_text()

    fixes = fill(page("fixes.md"), "catalogue", reference.fixes_page(catalogue(ROOT)))
    return {
        ROOT / "docs/fixes.md": fill(fixes, "keys", reference.key_rows(schema("fix"))),
        ROOT / "docs/profiles.md": fill(page("profiles.md"), "keys", reference.key_rows(schema("profile"))),
        ROOT / "docs/runtimes.md": fill(page("runtimes.md"), "keys", reference.key_rows(schema("recipe"))),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
