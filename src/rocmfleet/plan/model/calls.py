"""Calls of a host's functions, as values. They are made from the real functions, so mypy checks them."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from rocmfleet.host.records import Call, State, StepCall, Trigger
from rocmfleet.host.server import PACKAGE
from rocmfleet.plan.model.artifacts import Artifacts

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def name_of(function: Callable[..., object]) -> str:
    """The name by which a host finds one of its functions."""
    if not function.__module__.startswith(PACKAGE):
        raise ValueError(f"{function.__qualname__} is not in {PACKAGE}, so a host cannot run it.")
    return f"{function.__module__.removeprefix(PACKAGE)}.{function.__name__}"


@cache
def parameters_of(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)


def by_name(names: list[str], positional: tuple[object, ...], named: Mapping[str, object]) -> dict[str, Any]:
    return {**dict(zip(names, positional, strict=False)), **named}


@dataclass(frozen=True)
class Step:
    """A call that changes a host. The host passes its state as the first argument."""

    function: str
    arguments: Mapping[str, Any]
    trigger: Trigger | None = None

    def triggering(self, trigger: Trigger | None) -> "Step":
        """The same step, with a trigger that is pending from the moment that it starts."""
        return replace(self, trigger=trigger)

    def as_record(self) -> StepCall:
        return {"function": self.function, "arguments": dict(self.arguments), "trigger": self.trigger}


def step(
    function: Callable[Concatenate[State, Arguments], None],
    /,
    *positional: Arguments.args,
    **named: Arguments.kwargs,
) -> Step:
    return Step(name_of(function), by_name(parameters_of(function)[1:], positional, named))


@dataclass(frozen=True)
class Question(Generic[Answer]):
    """A call that only reads. A snapshot keeps its answer under it."""

    function: str
    encoded_arguments: str
    is_for_host: bool = field(default=True, compare=False)
    """Otherwise it names a method of `Artifacts`."""

    @classmethod
    def from_record(cls, call: Call) -> "Question[Any]":
        return cls(call["function"], json.dumps(call["arguments"], sort_keys=True))

    def as_record(self) -> Call:
        return {"function": self.function, "arguments": json.loads(self.encoded_arguments)}


def call(
    function: Callable[Arguments, object], /, *positional: Arguments.args, **named: Arguments.kwargs
) -> Call:
    return {"function": name_of(function), "arguments": by_name(parameters_of(function), positional, named)}


def question(
    function: Callable[Arguments, Answer], /, *positional: Arguments.args, **named: Arguments.kwargs
) -> Question[Answer]:
    return Question.from_record(call(function, *positional, **named))


def artifact_question(
    method: Callable[Concatenate[Artifacts, Arguments], Answer],
    /,
    *positional: Arguments.args,
    **named: Arguments.kwargs,
) -> Question[Answer]:
    arguments = by_name(parameters_of(method)[1:], positional, named)
    return Question(method.__name__, json.dumps(arguments, sort_keys=True), is_for_host=False)
