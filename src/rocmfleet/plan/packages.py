"""The mechanism for packages: ROCm, and what the other mechanisms need."""

import json
import re

from rocmfleet.plan import repositories
from rocmfleet.plan.desired import Desired, RocmPackages
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.plan.snapshot import DISTRO_RUNTIMES, Snapshot, version_in
from rocmfleet.profile.model import Rocm

DISTRO_ROCM = ("libhsa-runtime64-1", "rocm-runtime", "rocminfo", "hipcc")
MODULE_TARGET = "amdgpu module"
AMD_VERSION = re.compile(r"\.[0-9]{5}\b")  # As in 1.0.0.60204-139.


def driver_packages(desired: Desired, snapshot: Snapshot) -> list[str]:
    source = desired.driver.source if desired.driver else "in-tree"
    if source == "in-tree":
        return []
    apt, ours = snapshot.package_manager == "apt", snapshot.state["packages"]
    headers = {
        f"{'linux-headers' if apt else 'kernel-devel'}-{one.version}": one
        for one in snapshot.kernels.values()
    }
    # The metapackage brings the headers of later kernels, without which DKMS cannot follow them.
    following = [
        name.replace("-image-", "-headers-")
        for name in snapshot.packages
        if re.match(r"linux-image-[a-z]", name) and "unsigned" not in name
    ]
    return [
        *(name for name, kernel in headers.items() if not kernel.headers or name in ours),
        *(following if apt else ["kernel-devel"]),
        *(["amdgpu-dkms"] if source == "amdgpu-dkms" else ["dkms", "patch"]),
    ]


def is_wrong_release(rocm: RocmPackages | None, name: str, version: str) -> bool:
    """For packages whose name does not fix their version."""
    if not rocm or not (
        name in DISTRO_RUNTIMES
        if rocm.source == "distro"
        else name.startswith("amdrocm") and name in rocm.names
    ):
        return False
    return not Rocm(rocm.version).accepts(version_in(version))


def report_mixed_origins(draft: Draft) -> None:
    for name in DISTRO_ROCM:
        version = draft.snapshot.packages.get(name)
        if version and not AMD_VERSION.search(version):
            draft.warn(
                f"The distribution's {name} {version} is installed beside AMD's packages; "
                "programs may get either.",
                "Uninstall it if nothing needs it.",
            )


def arrivals(
    draft: Draft, desired: Desired, wanted: list[str], files: dict[str, str | None]
) -> dict[str, str]:
    """What the package manager says that it would install. Nothing is changed to find out."""
    snapshot = draft.snapshot
    if any(question.startswith("url ") for question in draft.questions):
        return {}
    request = json.dumps({"manager": snapshot.package_manager, "files": files, "names": wanted})
    answer = json.loads(draft.ask("resolve " + request) or '{"arriving": {}, "problem": ""}')
    system = snapshot.os.get("PRETTY_NAME", snapshot.platform)
    if answer["problem"]:
        draft.refuse(
            f"{', '.join(wanted)} cannot be installed on {system}:\n{answer['problem']}",
            "Check that this version exists for this OS release.",
        )
    for name, version in (snapshot.packages | answer["arriving"]).items():
        if desired.rocm and not draft.questions and is_wrong_release(desired.rocm, name, version):
            draft.refuse(
                f"The profile asks for ROCm {desired.rocm.version}, and {system} offers {name} {version}.",
                "Correct `rocm.version`.",
            )
    return dict(answer["arriving"])


def require_quiet(draft: Draft) -> None:
    snapshot = draft.snapshot
    if snapshot.unsettled_packages and "packages" not in snapshot.state["unfinished"]:
        listed = ", ".join(snapshot.unsettled_packages)
        draft.refuse(
            f"The package manager has unfinished work: {listed}.",
            "Run `apt-get --fix-broken install` on the host.",
        )
    if jobs := draft.ask("kfd-users"):
        draft.refuse(
            f"Packages are not changed while the GPU is in use by {jobs}.", "Run again later.", "deferred"
        )


def require_no_hand_made_prefix(draft: Draft, rocm: RocmPackages | None) -> None:
    """A package manager writes over files that no package owns, and deletes them with the package."""
    if not rocm or rocm.source != "amd":
        return
    snapshot, (_, prefix) = draft.snapshot, repositories.link_for(rocm)
    has_version_file = snapshot["rocm " + prefix].split("\n")[1:2] not in ([], [""])
    is_packaged = any(
        name.startswith(("rocm-core", "amdrocm")) and version.startswith(rocm.version)
        for name, version in snapshot.packages.items()
    )
    if has_version_file and not is_packaged and "packages" not in snapshot.state["unfinished"]:
        draft.refuse(
            f"{prefix} holds a ROCm that no package installed, and AMD's packages would write over it.",
            "Move it away, or use `source: existing`.",
        )


def plan_link(draft: Draft, rocm: RocmPackages | None) -> list[Change]:
    snapshot, saved = draft.snapshot, draft.snapshot.state["rocm_link"]
    link, target = repositories.link_for(rocm) if rocm and rocm.source == "amd" else ("", "")
    later = []
    if saved and saved["link"] != link:
        diff = (
            f" it leads to {saved['target'] or 'nothing'} again, unless somebody has pointed it elsewhere\n"
        )
        draft.changes.append(Change(saved["link"], "restore", diff, step("packages.restore_link")))
    now = snapshot["rocm " + link].partition("\n")[0]
    if link and now != target:
        if (now == link and snapshot.rocm) or (
            link != "/opt/rocm" and snapshot["rocm /opt/rocm"].startswith("/opt/rocm-") and not saved
        ):
            draft.refuse(
                "/opt/rocm holds a ROCm of another layout, which was there before us.",
                "Uninstall that one first.",
            )
        draft.changes.append(Change(link, "", step=step("packages.note_link", path=link, target=target)))
        diff = (f"-{link} -> {now}\n" if now else "") + f"+{link} -> {target}\n"
        later.append(Change(link, "link", diff, step("packages.point_link", path=link, target=target)))
    return later


def plan(draft: Draft, desired: Desired, tools: list[str]) -> None:
    snapshot, rocm = draft.snapshot, desired.rocm
    manager, have, ours = snapshot.package_manager, snapshot.packages, snapshot.state["packages"]
    wanted = [*(rocm.names if rocm else ()), *driver_packages(desired, snapshot), *tools]
    if not manager:
        if wanted:
            draft.refuse_step(
                f"{', '.join(wanted)} cannot be installed: the host has neither apt nor dnf.",
                "Install them by hand, and use `source: existing`.",
            )
        return
    if rocm and rocm.source == "amd":
        report_mixed_origins(draft)
    files = repositories.files(draft, desired)
    moved = [draft.own(path, content, "packages" if content else "") for path, content in files.items()]
    links = plan_link(draft, rocm)
    outdated = any(is_wrong_release(rocm, name, version) for name, version in have.items())
    missing = [name for name in wanted if name not in have]
    installing = bool(wanted) and bool(
        missing
        or outdated
        or any(moved)
        or draft.owes("packages")
        or "packages" in snapshot.state["unfinished"]
    )
    spare = sorted(name for name, named in ours.items() if named and name not in wanted)
    removal = []
    if spare or (not wanted and draft.owes("packages")):
        diff = "".join(f"-{name}\n" for name in spare)
        if dependencies := sorted(name for name, named in ours.items() if not named and name not in wanted):
            diff += f" and, unless something still needs them: {', '.join(dependencies)}\n"
        removal.append(
            Change(
                "packages",
                "remove",
                diff,
                step("packages.remove", manager=manager, wanted=wanted),
                boot="amdgpu-dkms" in spare,
                needs=MODULE_TARGET,  # Without DKMS, a patched module could not be taken out later.
            )
        )
    if installing or spare:
        require_quiet(draft)
    # The two layouts cannot share /opt/rocm, so between them the old one goes first.
    saved = snapshot.state["rocm_link"].get("link")
    if links and saved and saved != links[0].target:
        draft.changes[-1:-1], removal = removal, []
    if missing:
        require_no_hand_made_prefix(draft, rocm)
    if installing and not draft.held:
        arriving = arrivals(draft, desired, wanted, files)
        diff = "".join(f"+{name} {version}\n" for name, version in sorted(arriving.items())) or "".join(
            f"+{name}\n" for name in missing
        )
        new_driver = "amdgpu-dkms" in (*arriving, *missing)
        if new_driver and snapshot.had_amd_driver:
            # Were the new release not to build, only uninstalling it would leave apt clean.
            draft.refuse(
                f"amdgpu-dkms {have['amdgpu-dkms']} was installed before us, so its release is not changed.",
                "Uninstall it by hand, or name its release.",
            )
        undo = step(
            "packages.remove", manager=manager, wanted=[name for name in wanted if name != "amdgpu-dkms"]
        )
        install = step("packages.install", manager=manager, wanted=wanted, arriving=sorted(arriving))
        draft.changes.append(
            Change("packages", "install", diff, install, undo if new_driver else None, boot=new_driver)
        )
    draft.changes += removal + links
