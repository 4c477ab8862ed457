"""The mechanism for the kernel module: in-tree, AMD's DKMS package, or a patched tree."""

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import driver as on_host
from rocmfleet.host.platforms.registry import PACKAGE_MANAGERS
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Kernel, Snapshot
from rocmfleet.profile.model import Driver

TARGET = "amdgpu module"
# What makes the key that DKMS will sign with, before DKMS is installed and whatever its release.
KEY_COMMANDS = {
    on_host.UBUNTU_CERTIFICATE: "update-secureboot-policy --new-key; ",
    on_host.DKMS_CERTIFICATE: (
        "mkdir -p /var/lib/dkms; cd /var/lib/dkms; test -e mok.pub || openssl req -new -x509 -nodes "
        "-days 36500 -subj /CN=DKMS -newkey rsa:2048 -keyout mok.key -outform DER -out mok.pub; "
    ),
}


def source_of(desired: Desired) -> str:
    return desired.driver.source if desired.driver else "in-tree"


def is_patched(desired: Desired) -> bool:
    return source_of(desired) == "patched"


def needed_packages(desired: Desired, snapshot: Snapshot) -> list[str]:
    """DKMS or AMD's package, and the headers of the next kernel. Mirrors may lack an older one's."""
    if source_of(desired) == "in-tree":
        return []
    tools = ["dkms", "patch"] if is_patched(desired) else ["amdgpu-dkms"]
    manager = PACKAGE_MANAGERS.get(snapshot.facts["package_manager"])
    if not manager:
        return tools
    headers = [
        manager.headers_for(kernel.version)
        for kernel in snapshot.kernels.values()
        if (kernel.version == snapshot.next_version and not kernel.has_headers)
        or manager.headers_for(kernel.version) in snapshot.state["packages"]
    ]
    future = manager.future_headers(snapshot.packages)
    if "kernel" in desired.others.get("hold", ()):  # On Debian, the newest headers bring their kernel.
        future = [name for name in future if name in snapshot.packages]
    return [*headers, *future, *tools]


def secure_boot_obstacle(draft: Draft) -> tuple[str, str] | None:
    """Why a DKMS module would not load, and what to do about it."""
    certificate = draft.ask(on_host.unenrolled_certificate)
    if not certificate:
        return None
    return (
        "Secure Boot is on and DKMS's key is not enrolled, so a DKMS module would not load.",
        f"Run `{KEY_COMMANDS.get(certificate, '')}mokutil --import {certificate}`, "
        "and confirm at the console on the next boot.",
    )


def plan_source(draft: Draft, name: str, recipe: Driver | None) -> None:
    """Plan the upload of a patched tree that the host does not have. A way back has no `recipe`."""
    snapshot = draft.snapshot
    if name in snapshot.state["drivers"] and name in snapshot.facts["driver_sources"]:
        return
    if not (recipe and recipe.archive):
        draft.refuse(
            "The source of that generation's driver is no longer on the host.", "Apply its profile again."
        )
    elif draft.can_write("/usr/src"):
        unpack = step(on_host.unpack, name, recipe.archive.sha256, recipe.directory, recipe.patches)
        diff = "".join(f"+patch {patch}\n" for patch, _ in recipe.patches)
        draft.add(Change(on_host.source_folder(name), Action.UPLOAD, diff, unpack))


def kernels_behind(draft: Draft, name: str) -> list[Kernel]:
    """The kernels that have another patched build than `name`, and the next one if it lacks that."""
    behind = []
    for kernel in draft.snapshot.kernels.values():
        matters = kernel.patched or kernel.version == draft.snapshot.next_version
        if kernel.patched not in ("", name, *draft.snapshot.state["drivers"]):
            build = f"{paths.DKMS_NAME}/{kernel.patched}"
            report = draft.obstruct if name else draft.warn
            report(
                f"{kernel.version} has {build}, and no record that it is ours.",
                f"If it is not needed, run `dkms remove {build} --all`.",
            )
        elif matters and (kernel.patched != name or (name and not kernel.uses_dkms)):
            behind.append(kernel)
    return behind


def plan(draft: Draft, desired: Desired, recipe: Driver | None) -> bool:
    """Put a patched module in, or take one out. Say whether the module changes."""
    snapshot, name = draft.snapshot, desired.driver.name if desired.driver else ""
    if desired.driver and desired.driver.source != "amdgpu-dkms" and snapshot.had_amd_driver:
        draft.refuse(
            f"The profile asks for the {desired.driver.source} driver, "
            "and the host has an amdgpu-dkms that rocmfleet did not install.",
            "Uninstall it by hand.",
        )
    if name:
        plan_source(draft, name, recipe)
    draft.own(paths.DKMS_FORCE, paths.DKMS_NAME + "\n" if name else None)
    behind = kernels_behind(draft, name)
    if not behind and TARGET not in snapshot.state["unfinished"]:
        return False
    if name:
        draft.add(
            Change(
                f"{paths.DKMS_NAME}/{name}",
                Action.BUILD,
                step=step(on_host.build, name, snapshot.next_version),
            )
        )
    running = snapshot.running_kernel
    choose = step(on_host.choose, name or None)
    undo = step(on_host.choose, running.patched if running and running.patched else None)
    diff = "".join(
        f"-{kernel.version}: {kernel.patched or 'stock'}\n+{kernel.version}: {name or 'stock'}\n"
        for kernel in behind
    )
    if name and len(behind) < len(snapshot.kernels):
        diff += " and for each other kernel for which it builds\n"
    draft.add(Change(TARGET, Action.INSTALL if name else Action.RESTORE, diff, choose, undo, boot=True))
    return True


def plan_missing_build(draft: Draft, desired: Desired) -> bool:
    """Build amdgpu-dkms, which is installed, for a kernel that has come without it. Say whether one has."""
    kernel = draft.snapshot.next_kernel
    if source_of(desired) != "amdgpu-dkms" or not kernel or kernel.uses_dkms:
        return False
    complete = step(on_host.complete_packaged, kernel.version)
    draft.add(Change(TARGET, Action.BUILD, f"+{kernel.version}: amdgpu-dkms\n", complete, boot=True))
    return True


def require_loadable(draft: Draft, desired: Desired) -> None:
    """Check that a new module will load: before the change if that can be known, and otherwise during it."""
    if source_of(desired) != "in-tree" and (obstacle := secure_boot_obstacle(draft)):
        draft.refuse(*obstacle)
    if source_of(desired) == "amdgpu-dkms":
        complete = step(on_host.complete_packaged, draft.snapshot.next_version)
        draft.add(Change("amdgpu-dkms", Action.CHECK, step=complete))
