"""One host through one run: probe, plan, apply. Both commands go through here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyinfra.api.host import Host

from rocmfleet.fleet import identity
from rocmfleet.fleet.changes import Journal, intent_of, order_for, rejection_in
from rocmfleet.fleet.identity import RunIdentity
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.transport.connection import Connection
from rocmfleet.fleet.transport.link import Transfer
from rocmfleet.fleet.workspace.artifacts import Store
from rocmfleet.host import server, transaction
from rocmfleet.host.errors import HostError
from rocmfleet.host.probe import configuration, facts, lease, sessions
from rocmfleet.host.probe.records import Reading
from rocmfleet.host.probe.software import PACKAGE_PREFIXES
from rocmfleet.host.records import Holder, LeaseRights, ProbeRequest, RejectionCause
from rocmfleet.plan import planner
from rocmfleet.plan.model.calls import Question, call, question
from rocmfleet.plan.model.goals import Apply, Goal, Rollback
from rocmfleet.plan.model.results import Change, Finding, Level, UnfinishedError
from rocmfleet.plan.model.snapshot import Answers, Snapshot
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.settling import Decision, settle
from rocmfleet.profile.values import code_folders


def unusual_packages(goal: Goal | None, snapshot: Snapshot | None) -> set[str]:
    """The packages that a goal may want, and that the probe does not list unless it is asked to."""
    names: list[str] = []
    if isinstance(goal, Apply):
        names += goal.profile.rocm.packages if goal.profile.rocm else ()
    elif goal and snapshot:
        for generation in snapshot.state["generations"].values():
            names += generation["desired"].get("rocm", {}).get("names", ())
    return {name for name in names if not name.startswith(PACKAGE_PREFIXES)}


def probe_for(goal: Goal | None, package_names: set[str]) -> ProbeRequest:
    """What to ask the probe for. Questions that are sure to come up ride along, which saves a round trip."""
    questions = [call(lease.holder)]
    if isinstance(goal, Apply):
        questions += [call(sessions.account, name) for name in goal.profile.users]
        for _, folder in code_folders(goal.profile.env, goal.profile.prepend):
            questions.append(call(configuration.search_folder, folder))
    return {"questions": questions, "package_names": sorted(package_names)}


def without_one_offs(goal: Goal) -> Goal:
    """A goal as it is compared with a host that has been taken there, which has had its say on the kernel."""
    return replace(goal, bad_kernel=None) if isinstance(goal, Rollback) else goal


def snapshot_of(request: ProbeRequest, reading: Reading) -> Snapshot:
    questions = map(Question.from_record, request["questions"])
    return Snapshot(reading["facts"], dict(zip(questions, reading["answers"], strict=True)))


class Session:
    def __init__(self, host: Host, store: Store, run: RunIdentity) -> None:
        self.name, self.store, self.run = host.name, store, run
        self.connection = Connection(host)
        self.snapshot: Snapshot | None = None
        """The host as it is, while that is known."""
        self.last_seen: Snapshot | None = None
        """What to describe the host by, if a change fails and leaves nothing known."""
        self.package_names: set[str] = set()
        """Those that the probe has been asked to list."""
        self.has_lease = False
        self.changed_since_login = False
        self.changes_made: tuple[Change, ...] = ()
        """What the last `apply` did, which is less than its plan if a step failed."""
        self.generation_entered = 0

    def ask(self, questions: Sequence[Question[Any]]) -> Answers:
        answers = self.connection.call(server.answer, [asked.as_record() for asked in questions])
        return dict(zip(questions, answers, strict=True))

    def look(self, goal: Goal | None = None) -> Snapshot:
        """Probe the host."""
        self.connection.progress("reading")
        self.package_names |= unusual_packages(goal, self.snapshot)
        request = probe_for(goal, self.package_names)
        self.snapshot = snapshot_of(request, self.connection.call(facts.probe, request))
        self.run.meet(self.name, self.snapshot.boot_id)
        return self.snapshot

    def settle(self, decide: Callable[[Snapshot], Decision], snapshot: Snapshot) -> Decision:
        return settle(decide, snapshot, self.store, self.ask)

    def plan(self, goal: Goal) -> Plan:
        snapshot = self.snapshot or self.look(goal)
        if not unusual_packages(goal, snapshot) <= self.package_names:
            snapshot = self.look(goal)
        if error := self.run.namesake_error(self.name):
            raise error
        plan = self.settle(partial(planner.plan, goal), snapshot)
        self.snapshot = plan.snapshot
        return plan

    def rival(self, snapshot: Snapshot) -> Holder | None:
        """The other run that held the host when it was probed, unless that is known to have ended."""
        holder = snapshot.answer(question(lease.holder))
        if holder and holder["token"] != self.run.holder["token"] and not identity.is_gone(holder):
            return holder
        return None

    def lease_rights(self, snapshot: Snapshot) -> LeaseRights:
        holder = snapshot.answer(question(lease.holder))
        return {
            "held": self.run.holder["token"] if self.has_lease else "",
            "abandoned": holder["token"] if holder and not self.rival(snapshot) else "",
        }

    def send(self, plan: Plan, journal: Journal) -> Plan:
        """Have the host carry a plan out, and plan again against what it then looks like."""
        self.last_seen, self.snapshot, self.changed_since_login = plan.snapshot, None, True
        request = probe_for(plan.goal, self.package_names)
        intent = intent_of(plan, self.run.author(), self.run.stamp)
        limits = inventory.limits_of(self.connection.host)
        order = order_for(plan, intent, self.lease_rights(plan.snapshot), limits, request)
        transfer = Transfer(self.store.offered, on_event=journal.write)
        self.snapshot = snapshot_of(request, self.connection.call_with(transfer, transaction.converge, order))
        journal.finish()
        if errors := [error for change, error in journal.failures if not change.optional]:
            raise HostError("\n".join(error.message for error in errors), errors[0].hint)
        after = self.plan(without_one_offs(plan.goal))
        if left := [change.target for change in after.changes if not change.optional]:
            raise HostError(
                f"The change was made, and yet these still differ: {', '.join(left)}.",
                "Run `rocmfleet plan` to see how.",
            )
        return after

    def apply(self, plan: Plan) -> Plan:
        """Carry a plan out, and answer with what a fresh look leaves to do."""
        self.changes_made = ()
        if not plan.has_work:
            return plan
        if error := self.run.namesake_error(self.name):
            raise error
        if isinstance(plan.goal, Apply) and plan.desired != plan.snapshot.applied:
            self.run.before_new_generation(self.name, plan.snapshot.state)
        rejection = rejection_in(plan)
        if rejection and rejection["cause"] == RejectionCause.ROLLBACK:
            self.run.before_rollback(self.name, plan.snapshot)
        journal = Journal(plan.steps, plan.snapshot.state["current"])
        try:
            after = self.send(plan, journal)
        except HostError as cause:
            raise UnfinishedError(cause, journal.changes, journal.generation) from None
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

    def renew_stale_login(self) -> None:
        """Have the next call log in afresh, if we have changed the host since this login began."""
        if self.changed_since_login:
            self.connection.disconnect()
            self.changed_since_login = False
