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


def inline(node: Any, definitions: dict[str, Any]) -> Any:
    """Replace each $ref by what it names; jsonschema is several times faster without them."""
    if isinstance(node, list):
        return [inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    own = {key: inline(value, definitions) for key, value in node.items() if key not in ("$ref", "$defs")}
    if "$ref" not in node:
        return own
    return inline(definitions[node["$ref"].rpartition("/")[2]], definitions) | own


@cache
def schema(kind: str) -> dict[str, Any]:
    profile = json.loads((FOLDER / "profile.json").read_text())
    definitions = profile["$defs"] | profile["properties"]
    found: dict[str, Any] = inline(json.loads((FOLDER / f"{kind}.json").read_text()), definitions)
    return found


@cache
def validator(kind: str) -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(schema(kind))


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
