"""One host through one run: probe, plan, apply. Both commands go through here."""

import getpass
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from pyinfra.api.host import Host

from rocmfleet.fleet.changes import Journal, order_for
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.transport.connection import Connection
from rocmfleet.fleet.transport.link import Transfer
from rocmfleet.fleet.workspace.artifacts import Store
from rocmfleet.host import server, transaction
from rocmfleet.host.errors import HostError
from rocmfleet.host.probe import configuration, facts, sessions
from rocmfleet.host.probe.records import Reading
from rocmfleet.host.records import Baseline, ProbeRequest
from rocmfleet.plan import planner
from rocmfleet.plan.model.calls import Question, call
from rocmfleet.plan.model.goals import Apply, Goal
from rocmfleet.plan.model.results import Change, Finding, Level, UnfinishedError
from rocmfleet.plan.model.snapshot import Answers, Snapshot
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.settling import Decision, settle
from rocmfleet.profile.values import code_folders


@cache
def who() -> str:
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"


def probe_for(goal: Goal | None) -> ProbeRequest:
    """What to ask the probe for. Questions that are sure to come up ride along, which saves a round trip."""
    if not isinstance(goal, Apply):
        return {"questions": [], "package_names": []}
    profile = goal.profile
    questions = [call(sessions.account, name) for name in profile.users]
    for _, folder in code_folders(profile.env, profile.prepend):
        questions.append(call(configuration.search_folder, folder))
    return {"questions": questions, "package_names": list(profile.rocm.packages) if profile.rocm else []}


def snapshot_of(request: ProbeRequest, reading: Reading) -> Snapshot:
    questions = map(Question.from_record, request["questions"])
    return Snapshot(reading["facts"], dict(zip(questions, reading["answers"], strict=True)))


class Session:
    def __init__(self, host: Host, store: Store) -> None:
        self.name, self.store = host.name, store
        self.connection = Connection(host)
        self.snapshot: Snapshot | None = None
        """The host as it is, while that is known."""
        self.last_seen: Snapshot | None = None
        """What to describe the host by, if a change fails and leaves nothing known."""
        self.changed_since_login = False
        self.changes_made: tuple[Change, ...] = ()
        """What the last `apply` did, which is less than its plan if a step failed."""
        self.generation_entered = 0

    def ask(self, questions: Sequence[Question[Any]]) -> Answers:
        answers = self.connection.call(server.answer, [question.as_record() for question in questions])
        return dict(zip(questions, answers, strict=True))

    def look(self, goal: Goal | None = None) -> Snapshot:
        """Probe the host."""
        self.connection.progress("reading")
        request = probe_for(goal)
        self.snapshot = snapshot_of(request, self.connection.call(facts.probe, request))
        return self.snapshot

    def settle(self, decide: Callable[[Snapshot], Decision], snapshot: Snapshot) -> Decision:
        return settle(decide, snapshot, self.store, self.ask)

    def plan(self, goal: Goal) -> Plan:
        plan = self.settle(partial(planner.plan, goal), self.snapshot or self.look(goal))
        self.snapshot = plan.snapshot
        return plan

    def send(self, plan: Plan, journal: Journal, baseline: Baseline | None) -> Plan:
        """Have the host carry a plan out, and plan again against what it then looks like."""
        self.last_seen, self.snapshot, self.changed_since_login = plan.snapshot, None, True
        request = probe_for(plan.goal)
        order = order_for(plan, who(), baseline, inventory.limits_of(self.connection.host), request)
        transfer = Transfer(self.store.offered, on_event=journal.write)
        self.snapshot = snapshot_of(request, self.connection.call_with(transfer, transaction.converge, order))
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

    def apply(self, plan: Plan, baseline: Baseline | None = None) -> Plan:
        """Carry a plan out, and answer with what a fresh look leaves to do."""
        self.changes_made = ()
        if not plan.has_work:
            return plan
        journal = Journal(plan.steps, plan.snapshot.state["current"])
        try:
            after = self.send(plan, journal, baseline)
        except HostError as error:
            raise UnfinishedError(error, journal.changes, journal.generation) from None
        finally:
            self.changes_made, self.generation_entered = journal.changes, journal.generation
        level = Level.ERROR if isinstance(plan.goal, Apply) else Level.WARNING
        troubles = [Finding(level, error.message, error.hint) for _, error in journal.failures]
        troubles += [Finding(Level.WARNING, text) for text in journal.warnings]
        return replace(after, findings=(*after.findings, *troubles))

    def log_in_afresh(self) -> None:
        """Have the next call make a new connection: PAM sets its environment and groups only once."""
        self.connection.disconnect()
        self.snapshot, self.changed_since_login = None, False
