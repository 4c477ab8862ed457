"""The mechanism for packages: ROCm, and the tools that the other mechanisms need."""

import re
from dataclasses import dataclass

from rocmfleet.host.mechanisms import packages as on_host
from rocmfleet.host.records import Trigger
from rocmfleet.host.system import occupancy, package_locks
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import driver, repositories
from rocmfleet.plan.mechanisms.repositories import RepositoryFiles
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired, RocmPackages
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import DISTRO_RUNTIMES, Snapshot, version_in
from rocmfleet.profile.model import Rocm

TARGET = "packages"
AMD_DRIVER = "amdgpu-dkms"
DISTRO_ROCM = ("libhsa-runtime64-1", "rocm-runtime", "rocminfo", "hipcc")
AMD_VERSION = re.compile(r"\.[0-9]{5}\b")  # As in 1.0.0.60204-139.


@dataclass(frozen=True)
class PackageChanges:
    has_changes: bool = False
    changes_driver: bool = False


@dataclass(frozen=True)
class LinkChanges:
    """The changes to ROCm's link, each of which has its own place among those to the packages."""

    restore: list[Change]
    note: list[Change]
    point: list[Change]


def is_wrong_release(rocm: RocmPackages | None, name: str, version: str) -> bool:
    """Whether a package whose name does not fix its version is of another release than is asked for."""
    if not rocm:
        return False
    if rocm.source == "distro":
        shows_release = name in DISTRO_RUNTIMES
    else:
        shows_release = name.startswith("amdrocm") and name in rocm.names
    return shows_release and not Rocm(rocm.version).accepts(version_in(version))


def was_cut_off(snapshot: Snapshot) -> bool:
    return TARGET in snapshot.state["unfinished"]


def report_mixed_origins(draft: Draft) -> None:
    for name in DISTRO_ROCM:
        version = draft.snapshot.packages.get(name)
        if version and not AMD_VERSION.search(version):
            draft.warn(
                f"The distribution's {name} {version} is installed beside AMD's packages; "
                "programs may get either.",
                "Uninstall it if nothing needs it.",
            )


def hint_for(snapshot: Snapshot, problem: str) -> str:
    if "Conflicting values set for option" in problem:
        return "Another file under /etc/apt names the same repository with another key. Take its entry out."
    if re.search(r"(package|argument:|match:.*) (linux-headers|kernel-devel)-[0-9]", problem):
        return f"The mirrors no longer have the headers of {snapshot.next_version}. Upgrade or uninstall it."
    if snapshot.facts["package_manager"] == "dnf" and re.search(
        r"(argument:|match:.*|provides) dkms\b", problem
    ):
        return "On RHEL and its rebuilds, dkms comes from EPEL. Enable that repository."
    return "Check that this version exists for this OS release."


def arrivals(draft: Draft, desired: Desired, wanted: list[str], files: RepositoryFiles) -> dict[str, str]:
    """What the package manager says that it would install. Nothing is changed to find out."""
    snapshot = draft.snapshot
    if not files.has_keys:
        return {}
    preview = draft.ask(on_host.preview, snapshot.facts["package_manager"], files.contents, wanted)
    if preview is None:
        return {}
    system = snapshot.facts["os"].get("PRETTY_NAME", snapshot.platform)
    if preview["problem"]:
        draft.refuse(
            f"{', '.join(wanted)} cannot be installed on {system}:\n{preview['problem']}",
            hint_for(snapshot, preview["problem"]),
        )
    for name, version in (snapshot.packages | preview["arriving"]).items():
        if desired.rocm and is_wrong_release(desired.rocm, name, version):
            draft.refuse(
                f"The profile asks for ROCm {desired.rocm.version}, and {system} offers {name} {version}.",
                "Correct `rocm.version`.",
            )
    return preview["arriving"]


def await_other_installers(draft: Draft) -> bool:
    """Defer a change while a package manager is at work, and say whether it is known that none is.

    A way back is not deferred. Its steps wait.
    """
    installer = draft.ask(package_locks.holder)
    if installer and not draft.going_back:
        draft.defer(f"{installer} is at work on the packages")
    return installer == ""


def require_quiet(draft: Draft) -> None:
    """Refuse a package manager that is stuck, and wait for one that is at work, or a GPU that is in use."""
    snapshot = draft.snapshot
    if await_other_installers(draft) and snapshot.unsettled_packages and not was_cut_off(snapshot):
        draft.refuse(
            f"The package manager has unfinished work: {', '.join(snapshot.unsettled_packages)}.",
            "Run `apt-get --fix-broken install` on the host.",
        )
    if jobs := draft.ask(occupancy.gpu_users):
        draft.defer(f"packages are not changed while the GPU is in use by {', '.join(jobs)}")


def require_no_hand_made_prefix(draft: Draft, rocm: RocmPackages | None) -> None:
    """A package manager writes over files that no package owns, and deletes them with the package."""
    if not rocm or rocm.source != "amd":
        return
    snapshot, (_, prefix) = draft.snapshot, repositories.link_for(rocm)
    installation = snapshot.facts["installations"].get(prefix)
    is_packaged = any(
        name.startswith(("rocm-core", "amdrocm")) and version.startswith(rocm.version)
        for name, version in snapshot.packages.items()
    )
    if installation and installation["version"] and not is_packaged and not was_cut_off(snapshot):
        draft.refuse(
            f"{prefix} holds a ROCm that no package installed, and AMD's packages would write over it.",
            "Move it away, or use `source: existing`.",
        )


def prefix_at(snapshot: Snapshot, path: str) -> str:
    """The folder that a path of ROCm's leads to; empty if it leads nowhere."""
    installation = snapshot.facts["installations"].get(path)
    return installation["prefix"] if installation else ""


def link_changes(draft: Draft, rocm: RocmPackages | None) -> LinkChanges:
    snapshot, noted = draft.snapshot, draft.snapshot.state["rocm_link"]
    link, target = repositories.link_for(rocm) if rocm and rocm.source == "amd" else ("", "")
    changes = LinkChanges([], [], [])
    if noted and noted["link"] != link:
        diff = (
            f" it leads to {noted['target'] or 'nothing'} again, unless somebody has pointed it elsewhere\n"
        )
        changes.restore.append(Change(noted["link"], Action.RESTORE, diff, step(on_host.restore_link)))
    now = prefix_at(snapshot, link)
    if not link or now == target:
        return changes
    is_a_folder = now == link and snapshot.rocm
    is_inside_classic = link != "/opt/rocm" and prefix_at(snapshot, "/opt/rocm").startswith("/opt/rocm-")
    if is_a_folder or (is_inside_classic and not noted):
        draft.refuse(
            "/opt/rocm holds a ROCm of another layout, which rocmfleet did not install.",
            "Uninstall that one first.",
        )
    diff = f"-{link} -> {now}\n" if now else ""
    diff += f"+{link} -> {target}\n"
    changes.note.append(Change(link, Action.CHECK, step=step(on_host.note_link, link, target)))
    changes.point.append(Change(link, Action.LINK, diff, step(on_host.point_link, link, target)))
    return changes


def removal(snapshot: Snapshot, wanted: list[str], spare: list[str]) -> Change:
    """Uninstall the `spare` packages that we installed by name, and their dependencies."""
    ours = snapshot.state["packages"]
    diff = "".join(f"-{name}\n" for name in spare)
    if dependencies := sorted(name for name, named in ours.items() if not named and name not in wanted):
        diff += f" and, unless something still needs them: {', '.join(dependencies)}\n"
    remove = step(on_host.remove, snapshot.facts["package_manager"], wanted)
    # Without DKMS, a patched module could not be taken out later.
    return Change(TARGET, Action.REMOVE, diff, remove, boot=AMD_DRIVER in spare, needs=driver.TARGET)


def installation(draft: Draft, wanted: list[str], missing: list[str], arriving: dict[str, str]) -> Change:
    snapshot, manager = draft.snapshot, draft.snapshot.facts["package_manager"]
    if arriving:
        diff = "".join(f"+{name} {version}\n" for name, version in sorted(arriving.items()))
    else:
        diff = "".join(f"+{name}\n" for name in missing)
    install = step(on_host.install, manager, wanted, sorted(arriving))
    if AMD_DRIVER not in (*arriving, *missing):
        return Change(TARGET, Action.INSTALL, diff, install)
    if snapshot.had_amd_driver:
        # Were the new release not to build, only uninstalling it would leave apt clean.
        draft.refuse(
            f"{AMD_DRIVER} {snapshot.packages[AMD_DRIVER]} was not installed by rocmfleet, "
            "so its release is not changed.",
            "Uninstall it by hand, or name its release.",
        )
    undo = step(on_host.remove, manager, [name for name in wanted if name != AMD_DRIVER])
    return Change(TARGET, Action.INSTALL, diff, install, undo, boot=True)


def plan(draft: Draft, desired: Desired, tools: list[str]) -> PackageChanges:
    """Plan the repositories, the packages and ROCm's link. `tools` are what other mechanisms need."""
    snapshot, rocm = draft.snapshot, desired.rocm
    wanted = [*(rocm.names if rocm else ()), *tools]
    if not snapshot.facts["package_manager"]:
        if wanted:
            draft.refuse_step(
                f"{', '.join(wanted)} cannot be installed: the host has neither apt nor dnf.",
                "Install them by hand, and use `source: existing`.",
            )
        return PackageChanges()
    if rocm and rocm.source == "amd":
        report_mixed_origins(draft)
    files = repositories.files(draft, desired)
    moved = [
        draft.own(path, text, Trigger.PACKAGES if text else None) for path, text in files.contents.items()
    ]
    link = link_changes(draft, rocm)

    missing = [name for name in wanted if name not in snapshot.packages]
    is_outdated = any(is_wrong_release(rocm, name, version) for name, version in snapshot.packages.items())
    is_pending = draft.is_pending(Trigger.PACKAGES)
    is_installing = wanted and (missing or is_outdated or any(moved) or is_pending or was_cut_off(snapshot))
    spare = sorted(name for name, named in snapshot.state["packages"].items() if named and name not in wanted)
    if is_installing or spare:
        require_quiet(draft)
    if missing:
        require_no_hand_made_prefix(draft, rocm)
    install, remove = [], []
    if is_installing and not draft.blocked:
        install.append(installation(draft, wanted, missing, arrivals(draft, desired, wanted, files)))
    if spare or (is_pending and not wanted):
        remove.append(removal(snapshot, wanted, spare))

    if link.restore and link.point:  # The two layouts cannot share /opt/rocm, so the old one goes first.
        draft.add(*link.restore, *remove, *link.note, *install, *link.point)
    else:
        draft.add(*link.restore, *link.note, *install, *remove, *link.point)
    return PackageChanges(bool(install or remove), any(change.boot for change in (*install, *remove)))
