"""The parts of the docs that come from data. `python -m tests.support.docs` rewrites them."""

import re

from rocmfleet.fixes.fix import catalogue
from rocmfleet.profile.schema import registry, schema
from rocmfleet.report import reference
from tests.support.fleet import ROOT


def fixes_page(fixes):
    for fix in fixes.values():
        yield f"### {fix.name}\n\n{fix.summary}\n"
        yield from (f"- **{title}:** {text}" for title, text in reference.fix_facts(fix).items())
        yield ""


def key_rows(rules, prefix=""):
    if not prefix:
        yield "| Key | Meaning |\n|---|---|"
    for key, rule in rules.get("properties", {}).items():
        described = rule if "description" in rule else registry().resolver().lookup(rule["$ref"]).contents
        yield f"| `{prefix}{key}` | {described['description']} |"
        if key not in ("module_options", "env"):
            yield from key_rows(rule.get("items", rule), f"{prefix}{key}.")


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

    fixes = fill(page("fixes.md"), "catalogue", fixes_page(catalogue(ROOT)))
    return {
        ROOT / "docs/fixes.md": fill(fixes, "keys", key_rows(schema("fix"))),
        ROOT / "docs/profiles.md": fill(page("profiles.md"), "keys", key_rows(schema("profile"))),
        ROOT / "docs/runtimes.md": fill(page("runtimes.md"), "keys", key_rows(schema("recipe"))),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
