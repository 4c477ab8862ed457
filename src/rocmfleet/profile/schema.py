"""Checking a document against one of the JSON Schemas, in words that an administrator can act on."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rocmfleet.problems import Problem, suggest
from rocmfleet.profile.document import Document

FOLDER = Path(__file__).parent / "schemas"
KINDS = {"object": "a map of `key: value` lines", "array": "a list", "string": "a single value"}


@cache
def schema(kind: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads((FOLDER / f"{kind}.json").read_text())
    return document


@cache
def registry() -> Any:
    """Where the schemas of fixes and recipes find what they share with that of profiles."""
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    return Registry().with_resource("profile.json", DRAFT202012.create_resource(schema("profile")))


@cache
def validator(kind: str) -> Any:
    from jsonschema import Draft202012Validator  # The commands that read no profile do without it.

    return Draft202012Validator(schema(kind), registry=registry())


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f"`{value[:60]}`" if value else "an empty value"


def explain(document: Document, error: Any) -> Iterator[Problem]:
    trail, rule = tuple(error.absolute_path), error.schema
    key = ".".join(part for part in trail if isinstance(part, str))
    subject, where = f"`{key}`" if key else "The file", document.where(*trail)
    match error.validator:
        case "additionalProperties":
            for extra in sorted(error.instance.keys() - rule["properties"].keys()):
                hint = suggest(extra, rule["properties"])
                yield Problem(document.where(*trail, extra), f"Unknown key `{extra}`.", hint)
        case "enum":
            hint = suggest(str(error.instance), filter(None, error.validator_value))
            yield Problem(where, f"{subject} cannot be {shown(error.instance)}.", hint)
        case "type":
            wanted = " or ".join(text for kind, text in KINDS.items() if kind in error.validator_value)
            yield Problem(where, f"{subject} has to be {wanted}; found {shown(error.instance)}.")
        case "pattern":
            if "propertyNames" in error.schema_path:
                where = document.where(*trail, error.instance)
            yield Problem(where, f"{subject} cannot have {shown(error.instance)}.", f"Write {rule['title']}.")
        case _:
            yield Problem(where, f"{subject}: {error.message[-200:]}.")


def check(document: Document, kind: str) -> list[Problem]:
    errors = validator(kind).iter_errors(document.data)
    return [*document.problems, *(problem for error in errors for problem in explain(document, error))]
