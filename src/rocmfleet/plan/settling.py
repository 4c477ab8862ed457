"""The one loop that gets a decision the answers that it needs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.calls import Question
from rocmfleet.plan.model.results import HostStatus
from rocmfleet.plan.model.snapshot import Answers, Snapshot


class Undecided(Protocol):
    """A plan, or anything else that is worked out from a snapshot and may have questions left."""

    @property
    def questions(self) -> Sequence[Question[Any]]: ...

    @property
    def blocked(self) -> HostStatus | None: ...


Decision = TypeVar("Decision", bound=Undecided)
HostAsker = Callable[[Sequence[Question[Any]]], Answers]


def settle(
    decide: Callable[[Snapshot], Decision],
    snapshot: Snapshot,
    artifacts: Artifacts,
    ask_host: HostAsker | None,
) -> Decision:
    """Decide, get the answers to the questions that came up, and decide again until no more can be had.

    Without `ask_host`, as for a saved snapshot, the decision keeps the questions that only a host could
    answer. A host that is blocked already is asked nothing more.
    """
    while True:
        decision = decide(snapshot)
        answers = {}
        for question in decision.questions:
            if not question.is_for_host:
                answers[question] = getattr(artifacts, question.function)(**question.as_record()["arguments"])
        for_host = [question for question in decision.questions if question.is_for_host]
        if for_host and ask_host and not decision.blocked:
            answers.update(ask_host(for_host))
        if not answers:
            return decision
        snapshot = snapshot.with_answers(answers)
