"""AMD's package repositories, in their two layouts: what to install, and from where."""

from collections.abc import Sequence
from dataclasses import dataclass

from rocmfleet.host import paths
from rocmfleet.plan.desired import Desired, RocmPackages
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.render import managed
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.model import Rocm, is_core_sdk

CLASSIC, CORE, DRIVER = (
    "https://repo.radeon.com/rocm",
    "https://stable.repo.amd.com/rocm",
    "https://repo.radeon.com/amdgpu",
)
# AMD's classic repositories have no Debian suites; it has Debian use these.
UBUNTU_SUITES = {"bookworm": "jammy", "trixie": "noble"}
FILES = {"apt": (paths.APT_KEY, paths.APT_SOURCES, paths.APT_PIN), "dnf": (paths.DNF_KEY, paths.DNF_REPO)}


@dataclass(frozen=True)
class Repository:
    name: str
    url: str
    suite: str
    key_url: str
    key: str


def series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def packages_for(rocm: Rocm | None, snapshot: Snapshot, targets: Sequence[str]) -> RocmPackages | None:
    """AMD's names carry the version, so releases sit side by side and a downgrade is an install."""
    if not rocm or rocm.source == "existing":
        return None
    if rocm.source == "distro":
        names = list(rocm.packages or ("rocminfo", "hipcc"))
    elif is_core_sdk(rocm.version):
        stems = [name + series(rocm.version) for name in rocm.packages or ("amdrocm",)]
        names = [f"{stem}-{target}" for stem in stems for target in sorted(set(targets))]
    else:
        chosen = rocm.packages or ("rocm-hip-runtime", "rocm-hip-libraries")
        unversioned = snapshot.packages.get("rocm-core", "").startswith(rocm.version + ".")
        # AMD's unversioned packages of the same release own the same files.
        names = [name + ("" if unversioned else rocm.version) for name in chosen]
    return RocmPackages(rocm.source, rocm.version, names, rocm.mirror, rocm.key)


def link_for(rocm: RocmPackages) -> tuple[str, str]:
    if is_core_sdk(rocm.version):
        return "/opt/rocm/core", f"/opt/rocm/core-{series(rocm.version)}"
    return "/opt/rocm", f"/opt/rocm-{rocm.version}"


def folder(version: str) -> str:
    return series(version) if version.count(".") == 2 and version.endswith(".0") else version


def needed(desired: Desired, snapshot: Snapshot) -> list[Repository]:
    os, apt, found = snapshot.os, snapshot.package_manager == "apt", []
    codename = os.get("UBUNTU_CODENAME") or os.get("VERSION_CODENAME", "")
    suite, number = UBUNTU_SUITES.get(codename, codename), os.get("VERSION_ID", "")
    major, machine = number.partition(".")[0], snapshot["machine"]
    if (rocm := desired.rocm) and rocm.source == "amd":
        if is_core_sdk(rocm.version):
            base = rocm.mirror or CORE
            path = os.get("ID", "") + number.replace(".", "") if apt else f"rhel{major}/{machine}"
            found.append(
                Repository(
                    "rocm", f"{base}/core/packages/{path}", "stable", base + "/gpg/packages.gpg", rocm.key
                )
            )
        else:
            base = rocm.mirror or CLASSIC
            path = f"apt/{folder(rocm.version)}" if apt else f"el{major}/{folder(rocm.version)}/main"
            found.append(Repository("rocm", f"{base}/{path}", suite, base + "/rocm.gpg.key", rocm.key))
    if (driver := desired.driver) and driver.source == "amdgpu-dkms":
        base = driver.mirror or DRIVER
        path = "ubuntu" if apt else f"el/{number}/main/{machine}"
        key_url = base.removesuffix("/amdgpu") + "/rocm/rocm.gpg.key"
        found.append(
            Repository("amdgpu", f"{base}/{folder(driver.version)}/{path}", suite, key_url, driver.key)
        )
    return found


def keyring(draft: Draft, repositories: list[Repository], path: str) -> str:
    """Each key under the name of its source. One that was fetched stays, so AMD cannot swap it."""
    kept = dict(
        part.partition("\n")[::2] for part in ("\n" + (draft.snapshot.file(path) or "")).split("\n# ")[1:]
    )
    keys = {}
    for one in repositories:
        origin = f"the fleet folder, for {one.name}" if one.key else one.key_url
        keys[origin] = one.key or kept.get(origin) or draft.ask("url " + one.key_url) or ""
    return "".join(f"# {origin}\n{key.strip()}\n" for origin, key in keys.items())


def files(draft: Draft, desired: Desired) -> dict[str, str | None]:
    snapshot = draft.snapshot
    apt, found = snapshot.package_manager == "apt", needed(desired, snapshot)
    owned = FILES.get(snapshot.package_manager, ())
    if not found or not owned:
        return dict.fromkeys(owned)
    key = keyring(draft, found, owned[0])
    if not apt:
        section = "\n[rocmfleet-{0.name}]\nname=AMD {0.name}\nbaseurl={0.url}\npriority=50\ngpgcheck=1\ngpgkey=file://{1}"
        return {
            paths.DNF_KEY: key,
            paths.DNF_REPO: managed([section.format(one, paths.DNF_KEY) for one in found]),
        }
    stanza = (
        "\nTypes: deb\nURIs: {0.url}\nSuites: {0.suite}\nComponents: main\nArchitectures: "
        "amd64\nSigned-By: {1}"
    )
    # A distribution's rocminfo has a higher version than AMD's. Above 1000, apt also downgrades.
    pins = [("*", "release o=repo.radeon.com", 600), ("amdgpu-dkms*", "release o=repo.radeon.com", 1001)]
    if desired.rocm and is_core_sdk(desired.rocm.version) and desired.rocm.version.count(".") == 2:
        pins.append((f"amdrocm*{series(desired.rocm.version)}*", f"version {desired.rocm.version}*", 1001))
    return {
        paths.APT_KEY: key,
        paths.APT_SOURCES: managed([stanza.format(one, paths.APT_KEY) for one in found]),
        paths.APT_PIN: managed(["\nPackage: {}\nPin: {}\nPin-Priority: {}".format(*pin) for pin in pins]),
    }
