"""Rebooting one host, and proving that it came back."""

import time
from dataclasses import dataclass

import gevent

from rocmfleet.fleet.link import LinkLostError
from rocmfleet.fleet.session import Session
from rocmfleet.host import probe
from rocmfleet.host.wire import HostError
from rocmfleet.plan import readiness
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.snapshot import Snapshot

POLL_SECONDS = 1.0
# Each look is a login, and the boot unit does not fall back under a login.
TRIAL_POLL_SECONDS = 4.0
FAREWELL_SECONDS = 20


@dataclass(frozen=True)
class Patience:
    reboot: float = 900
    gpu: float = 120


def require_ready(session: Session, plan: Plan) -> None:
    draft = readiness.judge(plan)
    if draft.questions:
        session.facts |= session.ask(draft.questions)
        draft = readiness.judge(session.plan(plan.goal))
    if draft.held:
        raise HostError("\n".join(one.message for one in draft.findings), draft.findings[0].hint, "refused")


def never(plan: Plan, *, manual: bool) -> str:
    """Why no waiting would make this host one that we may reboot."""
    if plan.snapshot.boot_id == probe.boot_id():
        return "it is the machine that this runs on"
    return "its profile has `reboot: manual`" if manual else ""


def obstacles(session: Session) -> list[str]:
    return session.ask(["occupancy"])["occupancy"].splitlines()


def gpus_up(snapshot: Snapshot) -> bool:
    return bool(snapshot.gpus) and all(gpu.node is not None for gpu in snapshot.gpus if gpu.for_compute)


def reboot(session: Session, plan: Plan, patience: Patience) -> None:
    """Returns once the host has a new boot id, its trial is over, and its GPUs had time to appear."""
    connection, before = session.connection, plan.snapshot.boot_id
    connection.progress("rebooting")
    connection.open().channel.settimeout(FAREWELL_SECONDS)
    try:
        connection.call("occupancy.reboot")
    except LinkLostError:
        connection.progress("going down")
    deadline, back_at, last = time.monotonic() + patience.reboot, None, "it did not go down"
    progress, connection.progress = connection.progress, lambda _: None
    try:
        while time.monotonic() < deadline:
            session.log_in_afresh()
            time.sleep(TRIAL_POLL_SECONDS if plan.snapshot.state["trial"] else POLL_SECONDS)
            try:
                snapshot = look_until(session, plan, deadline)
            except HostError as error:
                if error.state == "refused":
                    raise
                last = error.message
                continue
            if snapshot.boot_id == before:
                last = "its boot id is unchanged"
            elif snapshot.state["trial"]:
                last = "its trial boot is not over"
                progress("on trial")
            else:
                back_at = back_at or time.monotonic()
                if gpus_up(snapshot) or time.monotonic() > min(back_at + patience.gpu, deadline - 5):
                    return
                progress("waiting for the GPU")
    finally:
        connection.progress = progress
    raise HostError(
        f"The host was not back {patience.reboot:.0f} s after the reboot: {last}",
        "Look at its console; docs/recovery.md says what to do there.",
    )


def look_until(session: Session, plan: Plan, deadline: float) -> Snapshot:
    with gevent.Timeout(max(1, deadline - time.monotonic()), HostError("it does not answer")):
        return session.look(plan.goal)
