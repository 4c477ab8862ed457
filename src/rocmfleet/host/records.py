"""The records that a host stores, and those that it is sent. All of them are plain JSON data.

The probe's are in `probe/records.py`. The answer to a question is declared beside its function.
"""

from __future__ import annotations

from enum import Enum
from typing import Any, Literal, TypedDict

Limit = Literal["quick", "rebuild", "slow", "trial"]


class Label(str, Enum):
    """An enum that is stored, sent and printed as its value. It comes back as text, so compare with `==`."""

    def __str__(self) -> str:
        return str(self.value)


class Command(Label):
    APPLY = "apply"
    ROLLBACK = "rollback"
    REMOVE = "remove"


class Trigger(Label):
    """A command that has to run once after certain files have changed."""

    LDCONFIG = "ldconfig"
    DAEMON_RELOAD = "daemon-reload"
    UPDATE_GRUB = "update-grub"
    PACKAGES = "packages"


class RejectionCause(Label):
    ROLLBACK = "rollback"
    ROLLOUT = "rollout"
    TRIAL = "trial"


class ErrorRecord(TypedDict):
    kind: str
    message: str
    hint: str


class Call(TypedDict):
    function: str
    """Its module's path within `rocmfleet.host`, and its name."""
    arguments: dict[str, Any]


class StepCall(Call):
    """A call that gets the host's state as its first argument."""

    trigger: Trigger | None
    """It is pending from the moment that the step starts."""


class NewGeneration(TypedDict):
    key: str
    """Names the pair of profile and desired state, which is what a rollback rejects."""
    desired: dict[str, Any]
    profile: dict[str, Any]


class Generation(NewGeneration):
    parent: int
    last_proven: int
    """Its own number once it is proven; until then, where a roll-out would go back to."""
    commit: str
    """The fleet folder's git commit, from which it came."""


class RolloutFailure(TypedDict, total=False):
    """What a roll-out adds to a rejection. A rerun knows the change by it, even while the GPU is down."""

    profile: str
    group: str
    checks: list[str]
    """The names of those that failed."""


class Rejection(RolloutFailure):
    cause: RejectionCause
    message: str


class Author(TypedDict):
    """Who makes a change, from what, and why."""

    who: str
    commit: str
    has_edits: bool
    """The fleet folder differs from that commit."""
    message: str


class HistoryEntry(Author):
    when: str
    what: str
    generation: int
    command: Command | None


class RunStamp(TypedDict):
    id: str
    """The same on every host that a run changes, and for a rerun that finishes it."""
    time: float
    """When it began, by the control machine's clock, so that the hosts' own need not agree."""


class LastRun(RunStamp):
    """The latest run that gave the host a generation."""

    before: int
    """The generation that undoing it leads to. It is the present one once that has been done."""


class Baseline(TypedDict):
    """A roll-out's note that it has changed a host, and has not yet come to a verdict."""

    profile: str
    group: str
    back_to: int
    faults: list[str]
    """What failed at `back_to`."""
    passed: list[str] | None
    """The checks that passed there; None if the host had left it before a roll-out could look."""
    kernels: list[str]
    """The kernel that it ran and the one that it is to run, if a new kernel is part of the change."""


class Proof(TypedDict):
    """That the host passed its checks."""

    subject: str
    """Names the GPUs, the settings and the checks."""
    boot: str
    """The boot that it holds for; empty once anything has been changed."""
    ignored: list[str]
    """The checks that did not pass, and that the administrator said to ignore."""
    ran_programs: bool


class LogMark(TypedDict):
    """A place in the kernel's log: after this many lines with the text `last`."""

    boot: str
    last: str
    repeats: int
    is_pinned: bool
    """This boot began with settings that were never proven, so all of its faults count until it ends."""


class Holder(TypedDict):
    """The run that holds a host's lease."""

    token: str
    who: str
    machine: str
    """Names the control machine's boot and its set of process ids."""
    pid: int


class LeaseRights(TypedDict):
    held: str
    """The token of the lease that this run has taken; empty if it has taken none."""
    abandoned: str
    """The token of a lease whose holder this run has seen to be gone."""


class Membership(TypedDict):
    """A user whom we put in a group. The first release did not record the ids."""

    user: str
    group: str
    uid: int | None
    gid: int | None


class RocmLink(TypedDict):
    """ROCm's link as it was found, and where we have pointed it since, if that was recorded."""

    link: str
    target: str
    automatic: bool
    ours: list[str] | None


class ImageOrigin(TypedDict, total=False):
    is_foreign: bool
    """No change of ours has reached the image. It is noted only so that it need not be unpacked again."""


class ImageContents(ImageOrigin):
    """What an initramfs holds. It is true for as long as the image has this signature."""

    signature: str
    whole: bool
    files: dict[str, str]
    """Its copies of the files in /etc/modprobe.d."""
    driver: str
    """The folder of its amdgpu module; empty if it has none."""


class BootChange(TypedDict):
    """Boot settings that changed during the boot `id`."""

    id: str
    dropped: list[str]
    reasons: list[str]


class RebootPolicy(TypedDict):
    """What the profile says of reboots."""

    is_manual: bool
    unlocks_disks: bool


class Trial(TypedDict):
    """An open trial boot: the way back, what a healthy boot looks like, and how the try stands."""

    loader: str
    folder: str
    """Holds the fallback's kernel and image."""
    counter: str
    """The file in which GRUB counts."""
    default: str
    """systemd-boot's default entry as it was found."""
    kernel: str
    """The fallback's; empty if 0.1.0 opened the trial."""
    arguments: list[str]
    pins: dict[str, str]
    hold_driver: bool
    good: int
    undo: dict[str, StepCall]
    rebuilds: bool
    """The change reaches the initramfs."""
    loaded: bool
    gpus: int
    port: int
    route: bool
    expected: dict[str, str]
    seconds: int
    policy: RebootPolicy
    boot: str
    """The boot in which the try was granted."""
    entry: str
    """The entry that gets the try; empty for whichever the loader chooses."""
    tries: str
    """The kernel of that entry."""
    spared: int
    """How many boots did not count as the try."""
    why: str
    """Why the try failed, once it has."""
    failed_in: str
    """The boot in which that was recorded."""
    usual: str
    """What its kernel's own entry would have booted, when the fallback was left as the default."""


class BadKernel(TypedDict):
    """The last new kernel that the host failed with."""

    version: str
    good: str
    """The one that it ran before."""
    generation: int
    """The one that it had, which may be to blame as well."""
    rejection: Rejection


class Fallback(TypedDict):
    generation: int
    why: str


class State(TypedDict):
    """All that a host remembers."""

    format: int
    serial: int
    """Counts changes, so that a plan that was made before one can be refused."""
    current: int
    """Generation 0 is the host as it was found."""
    latest: int
    generations: dict[str, Generation]
    rejected: dict[str, Rejection]
    """By the key of each generation that the host went back from."""
    history: list[HistoryEntry]
    last_run: LastRun | None
    proof: Proof | None
    baseline: Baseline | None
    log_mark: LogMark | None
    """Kernel faults count from here on."""
    unfinished: list[str]
    """The targets of a change that began and has not ended."""
    pending_triggers: list[Trigger]
    files: dict[str, str | None]
    """What we wrote to each whole file of ours; None where the first release wrote it."""
    variables: str
    """The lines that we wrote to /etc/environment."""
    drivers: list[str]
    """The names of the patched sources that we unpacked."""
    scratch: list[str]
    """Patterns of the scratch folders that a killed run may have left."""
    made: list[str]
    """The folders and shared files that did not exist before."""
    joined: list[Membership]
    granted: list[int]
    """The ids of the groups that have an ACL on the devices."""
    wheels: list[str]
    packages: dict[str, bool]
    """What we installed, and whether by name rather than as a dependency."""
    residual: list[str]
    """Those of them whose configuration files were there before us."""
    rocm_link: RocmLink | None
    kernel_args: dict[str, list[str]]
    """Each argument that 0.1.0 had grubby add, and those of its name that grubby deleted."""
    entry_args: dict[str, dict[str, bool]]
    """Each argument that we added to entry files, and whether each of those had it already."""
    watched: list[str]
    """The foreign files in which we have retired lines."""
    images: dict[str, ImageContents]
    boot: BootChange | None
    trial: Trial | None
    way_back: Trial | None
    """A trial that is over, and whose fallback stays the default as the usual entry is not safe."""
    bad_kernel: BadKernel | None
    fallback: Fallback | None
    """Set if the last trial failed."""
    notes: dict[str, Any]
    """What a self-contained mechanism has to remember, under its name. It declares the type itself."""


class OrderStep(TypedDict):
    index: int
    """Its place in the plan, by which the host reports on it."""
    target: str
    action: str
    """Empty for a step that only checks or notes something."""
    call: StepCall
    undo: StepCall | None
    login: bool
    optional: bool
    needs: str


class ProbeRequest(TypedDict):
    questions: list[Call]
    package_names: list[str]


class Intent(TypedDict):
    """What a change means for the host's record."""

    author: Author
    run: RunStamp
    command: Command
    summary: str
    """For the history; empty if there are only notes to keep."""
    generation: NewGeneration | int
    rejection: Rejection | None
    """For the generations that the host goes back from."""


class Order(Intent):
    """A plan as a host takes it."""

    serial: int
    boot_id: str
    lease: LeaseRights
    first: list[OrderStep]
    steps: list[OrderStep]
    images: dict[str, ImageContents]
    boot: BootChange | None
    limits: dict[Limit, int]
    probe: ProbeRequest


class Event(TypedDict, total=False):
    """What a host reports while it carries out an order. Steps go by their index."""

    generation: int
    done: list[int]
    undone: list[int]
    failed: int
    error: ErrorRecord
    warning: str
