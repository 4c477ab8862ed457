"""Whether one host may be rebooted, rebooting it, and proving that it came back."""

import time
from dataclasses import dataclass
from functools import partial

import gevent

from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport.link import LinkLostError
from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.probe import boot
from rocmfleet.host.system.reboot import reboot_if_idle
from rocmfleet.plan.model.results import refusal_in
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.policy import readiness
from rocmfleet.profile.model import Profile

POLL_SECONDS = 1.0
# Each look is a login, and the boot unit does not fall back under a login.
TRIAL_POLL_SECONDS = 4.0
SHUTDOWN_TIMEOUT = 20
NOT_DOWN = "it did not go down"


@dataclass(frozen=True)
class RebootTimeouts:
    """The seconds that a host may take to come back, and that its GPUs may then take to appear."""

    reboot: float = 900
    gpu: float = 120


def refusal(session: Session, plan: Plan) -> HostError | None:
    """Why the host's next boot would not bring the GPU up, if it would not."""
    draft = session.settle(partial(readiness.assess, plan), plan.snapshot)
    return refusal_in(draft.findings) if draft.blocked else None


def manual_reason(plan: Plan, profile: Profile) -> str:
    """Why no waiting would make this host one that we may reboot."""
    if plan.snapshot.boot_id == boot.boot_id():
        return "it is the machine that this runs on"
    return "its profile has `reboot: manual`" if profile.manual_reboot else ""


def gpus_up(snapshot: Snapshot) -> bool:
    return bool(snapshot.gpus) and all(gpu.node is not None for gpu in snapshot.gpus if gpu.for_compute)


def reboot(session: Session, plan: Plan, profile: Profile, timeouts: RebootTimeouts) -> None:
    """Reboot a host, and wait for a new boot id, for the end of its trial, and for its GPUs."""
    connection, before = session.connection, plan.snapshot.boot_id
    connection.progress("rebooting")
    connection.open().channel.settimeout(SHUTDOWN_TIMEOUT)
    try:
        connection.call(reboot_if_idle, unlocks_disks=profile.unlocks_disks)
    except LinkLostError:
        connection.progress("going down")
    deadline, back_at, last = time.monotonic() + timeouts.reboot, None, NOT_DOWN
    progress, connection.progress = connection.progress, lambda _: None
    try:
        while time.monotonic() < deadline:
            session.log_in_afresh()
            time.sleep(TRIAL_POLL_SECONDS if plan.snapshot.state["trial"] else POLL_SECONDS)
            try:
                snapshot = look_until(session, plan, deadline)
            except RefusedError:
                raise
            except HostError as error:
                if time.monotonic() < deadline or last == NOT_DOWN:  # The last look may be cut short.
                    last = error.message
                continue
            if snapshot.boot_id == before:
                last = "its boot id is unchanged"
            elif snapshot.state["trial"]:
                last = "its trial boot is not over"
                progress("on trial")
            else:
                back_at = back_at or time.monotonic()
                if gpus_up(snapshot) or time.monotonic() > min(back_at + timeouts.gpu, deadline - 5):
                    return
                progress("waiting for the GPU")
    finally:
        connection.progress = progress
    raise HostError(
        f"The host was not back {timeouts.reboot:.0f} s after the reboot: {last}",
        "Look at its console; docs/recovery.md says what to do there.",
    )


def look_until(session: Session, plan: Plan, deadline: float) -> Snapshot:
    with gevent.Timeout(max(1, deadline - time.monotonic()), HostError("it does not answer")):
        return session.look(plan.goal)
