"""What a plan asks of a host, reduced to what a roll-out compares between hosts and between runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Level
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.policy import devices
from rocmfleet.profile.model import Profile, digest
from rocmfleet.rollout.positions import PER_HOST, Settings, settings_of


@dataclass(frozen=True)
class Target:
    profile: str
    """The profile's digest."""
    key: str
    """The plan's key, which is what a host rejects."""
    group: str
    hardware: str
    subject: str
    """What a proof has to name: these very GPUs, these settings and these checks."""
    settings: Settings
    checks: frozenset[str]
    kernel: str = ""
    """The version that it is to be proven on."""
    has_own_user: bool = False
    """The checks run in the login of a user who has start-up files."""


def hardware_of(gpus: Sequence[Gpu]) -> str:
    return " ".join(sorted(gpu.gfx for gpu in gpus))


def group_of(gpus: Sequence[Gpu], desired: Desired, left_out: Sequence[str] = ()) -> str:
    """`left_out` says why the host cannot have some of the settings, which then take no effect."""
    effective = {key: value for key, value in desired.data.items() if key not in PER_HOST}
    masks = (devices.MASK, devices.HIP_MASK)
    if any(name in desired.env for name in masks):
        # A mask names a card by its serial number. What takes effect is which kinds of card it shows.
        shown = sorted(gpu.gfx for gpu in devices.visible(gpus, desired.env))
        effective["env"] = {name: shown if name in masks else value for name, value in desired.env.items()}
    return digest([hardware_of(gpus), sorted(settings_of(effective)), left_out])[:16]


def target_of(plan: Plan, profile: Profile) -> Target:
    snapshot, chosen = plan.snapshot, profile.checks
    left_out = (
        [] if plan.blocked else sorted(one.message for one in plan.findings if one.level == Level.ERROR)
    )
    cards = [(gpu.gfx, gpu.pci, gpu.device, gpu.uuid, gpu.node) for gpu in snapshot.gpus]
    checks = {*chosen.workloads, *(digest(text)[:8] for text in chosen.commands.values())}
    if plan.desired.pythons:
        checks.add("pythons")
    is_rebooting = plan.reboot and not snapshot.default_boot.other_system
    kernel = (plan.kernel if is_rebooting else "") or snapshot.running
    return Target(
        profile=profile.digest,
        key=plan.key,
        group=group_of(snapshot.gpus, plan.desired, left_out),
        hardware=hardware_of(snapshot.gpus),
        subject=digest([cards, snapshot.rocm_version, plan.desired.data, left_out, asdict(chosen), kernel])[
            :24
        ],
        settings=settings_of(plan.desired.data),
        checks=frozenset(checks),
        kernel=kernel,
        has_own_user=bool(chosen.user),
    )
