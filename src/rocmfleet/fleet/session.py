"""One host through one run: probe, plan, apply, verify. Both commands go through here."""

import getpass
import json
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pyinfra.api.host import Host

from rocmfleet.fleet import inventory
from rocmfleet.fleet.artifacts import Store
from rocmfleet.fleet.changes import Journal, order_for
from rocmfleet.fleet.connection import Connection
from rocmfleet.host.wire import HostError
from rocmfleet.plan import planner
from rocmfleet.plan.goals import Apply, Goal
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Change, Finding, UnfinishedError
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.values import code_folders

Answerer = Callable[[Sequence[str]], Mapping[str, str]]


@cache
def who() -> str:
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"


def settle(goal: Goal, facts: dict[str, str], store: Store, ask_host: Answerer | None) -> Plan:
    """Plan, add the answers to its questions to `facts`, and plan again until it has none."""
    while True:
        plan = planner.plan(goal, Snapshot(dict(facts)))
        answers = {
            question: found for question in plan.questions if (found := store.answer(question)) is not None
        }
        if (
            (open_questions := [one for one in plan.questions if one not in answers])
            and ask_host
            and not plan.held
        ):
            answers |= dict.fromkeys(open_questions, "") | dict(ask_host(open_questions))
        if not answers:
            break
        facts |= answers
    if open_questions and not plan.held:
        topics = ", ".join(dict.fromkeys(question.partition(" ")[0] for question in open_questions))
        unknown = Finding(
            "warning", f"The snapshot cannot tell everything ({topics}), so this plan may lack something."
        )
        return replace(plan, findings=(*plan.findings, unknown))
    return plan


def probe_for(goal: Goal | None) -> dict[str, Any]:
    """Questions that are sure to come up ride along, which saves a round trip."""
    profile = goal.profile if isinstance(goal, Apply) else None
    questions = []
    if profile:
        questions += [f"user {name}" for name in profile.users]
        questions += [f"search-folder {folder}" for _, folder in code_folders(profile.env, profile.prepend)]
    return {
        "questions": questions,
        "package_names": " ".join(profile.rocm.packages) if profile and profile.rocm else "",
    }


class Session:
    def __init__(self, host: Host, store: Store) -> None:
        self.name, self.store = host.name, store
        self.connection = Connection(host)
        self.facts: dict[str, str] = {}
        self.last_seen: dict[str, str] = {}
        """What to describe the host by, if a change fails and leaves nothing known."""
        self.changed_since_login = False
        self.changes_made: tuple[Change, ...] = ()
        """What the last `apply` did, which is less than its plan if a step failed."""
        self.generation_entered = 0

    def ask(self, questions: Sequence[str]) -> dict[str, str]:
        return self.connection.call("probe.answer", questions=list(questions))

    def look(self, goal: Goal | None = None) -> Snapshot:
        self.connection.progress("reading")
        self.facts = self.connection.call("probe.probe", **probe_for(goal))
        return Snapshot(self.facts)

    def plan(self, goal: Goal) -> Plan:
        if not self.facts:
            self.look(goal)
        return settle(goal, self.facts, self.store, self.ask)

    def send(self, plan: Plan, journal: Journal, rollout: Mapping[str, Any]) -> Plan:
        """Have the host carry a plan out, and plan again against what it then looks like."""
        self.last_seen, self.facts, self.changed_since_login = self.facts, {}, True
        order = order_for(plan) | {
            "who": who(),
            "limits": inventory.limits_of(self.connection.host),
            "probe": probe_for(plan.goal),
            "rollout": dict(rollout),
        }
        self.facts = self.connection.call("transaction.converge", self.store.offered, journal, order=order)
        journal.finish()
        if errors := [error for change, error in journal.failures if not change.optional]:
            raise HostError("\n".join(error.message for error in errors), errors[0].hint)
        after = self.plan(plan.goal)
        if left := [change.target for change in after.changes if not change.optional]:
            raise HostError(
                f"The change was made, and yet these still differ: {', '.join(left)}.",
                "Run `rocmfleet plan` to see how.",
            )
        return after

    def apply(self, plan: Plan, rollout: Mapping[str, Any] | None = None) -> Plan:
        """Carry a plan out, and answer with what a fresh look leaves to do."""
        self.changes_made = ()
        if not plan.has_work:
            return plan
        journal = Journal(plan.steps, plan.snapshot.state["current"])
        try:
            after = self.send(plan, journal, rollout or {})
        except HostError as error:
            raise UnfinishedError(error, journal.changes, journal.generation) from None
        finally:
            self.changes_made, self.generation_entered = journal.changes, journal.generation
        troubles = [
            Finding("error" if isinstance(plan.goal, Apply) else "warning", error.message, error.hint)
            for _, error in journal.failures
        ]
        troubles += [Finding("warning", text) for text in journal.warnings]
        return replace(after, findings=(*after.findings, *troubles))

    def log_in_afresh(self) -> None:
        """PAM sets a connection's environment and groups once, when it is made."""
        self.connection.disconnect()
        self.facts, self.changed_since_login = {}, False

    def soak(self, request: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        """The host runs it alone; this only looks in, over a new connection whenever one is lost."""
        self.connection.call("soak.start", request={**request, "duration": seconds})
        started = time.monotonic()
        deadline = started + seconds + request["seconds"] * len(request["jobs"]) + 120
        while time.monotonic() < deadline:
            self.connection.progress(f"soaking, {time.monotonic() - started:.0f} of {seconds:.0f} s")
            try:
                if found := self.connection.call("soak.collect"):
                    self.connection.call("soak.clear")
                    return dict(json.loads(found["soak"]))
            except HostError as error:
                if error.state != "unreachable":
                    raise
            time.sleep(min(10, max(0.5, seconds / 30)))
        raise HostError(
            "The soak's result could not be fetched.",
            "Run the same command again to collect it.",
            "unreachable",
        )
