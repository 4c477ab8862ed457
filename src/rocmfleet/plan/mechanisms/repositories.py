"""AMD's package repositories, in their two layouts: what to install, and from where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rocmfleet.host import paths
from rocmfleet.host.mechanisms.packages import fetch_key
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.desired import Desired, Module, RocmPackages
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.model import Rocm, is_core_sdk

CLASSIC, CORE, DRIVER = (
    "https://repo.radeon.com/rocm",
    "https://stable.repo.amd.com/rocm",
    "https://repo.radeon.com/amdgpu",
)
# AMD's classic repositories have no Debian suites; it has Debian use these.
UBUNTU_SUITES = {"bookworm": "jammy", "trixie": "noble"}
# Pop!_OS, Mint and their like have names and numbers of their own, and take their base's packages.
BASE_RELEASES = {
    "jammy": "ubuntu2204",
    "noble": "ubuntu2404",
    "resolute": "ubuntu2604",
    "bookworm": "debian12",
    "trixie": "debian13",
}


@dataclass(frozen=True)
class Repository:
    name: str
    url: str
    suite: str
    key_url: str
    key: str
    named_in: str = ""
    """The host's own file that names it already. apt refuses one repository with two keys."""


@dataclass(frozen=True)
class System:
    """A host's OS release, in the forms that AMD's addresses have."""

    compact_name: str
    version: str
    major: str
    suite: str
    machine: str

    @classmethod
    def of(cls, snapshot: Snapshot) -> "System":
        release = snapshot.facts["os"]
        codename = (
            release.get("UBUNTU_CODENAME")
            or release.get("DEBIAN_CODENAME")
            or release.get("VERSION_CODENAME", "")
        )
        version = release.get("VERSION_ID", "")
        return cls(
            compact_name=BASE_RELEASES.get(codename, release.get("ID", "") + version.replace(".", "")),
            version=version,
            major=version.partition(".")[0],
            suite=UBUNTU_SUITES.get(codename, codename),
            machine=snapshot.facts["machine"],
        )


@dataclass(frozen=True)
class Layout:
    """How one package manager is told of a repository, and where AMD keeps the packages for it."""

    keyring: str
    render: Callable[[list[Repository], RocmPackages | None], dict[str, str | None]]
    core_path: str
    classic_path: str
    driver_path: str


@dataclass(frozen=True)
class RepositoryFiles:
    contents: dict[str, str | None]
    has_keys: bool
    """False while a signing key is still being asked for."""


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


def rocm_repository(rocm: RocmPackages, snapshot: Snapshot, layout: Layout) -> Repository:
    system = System.of(snapshot)
    if is_core_sdk(rocm.version):
        base = rocm.mirror or CORE
        url = f"{base}/core/packages/{layout.core_path.format(system=system)}"
        return Repository("rocm", url, "stable", base + "/gpg/packages.gpg", rocm.key)
    base = rocm.mirror or CLASSIC
    url = f"{base}/{layout.classic_path.format(system=system, release=folder(rocm.version))}"
    return Repository("rocm", url, system.suite, base + "/rocm.gpg.key", rocm.key)


def driver_repository(driver: Module, snapshot: Snapshot, layout: Layout) -> Repository:
    system, base = System.of(snapshot), driver.mirror or DRIVER
    url = f"{base}/{folder(driver.version)}/{layout.driver_path.format(system=system)}"
    key_url = base.removesuffix("/amdgpu") + "/rocm/rocm.gpg.key"
    return Repository("amdgpu", url, system.suite, key_url, driver.key)


def keys_of(draft: Draft, repositories: list[Repository], path: str) -> dict[str, str | None]:
    """Each key by where it came from, or None until it is known. One that was fetched stays as it is."""
    sections = ("\n" + (draft.snapshot.file(path) or "")).split("\n# ")[1:]
    kept = dict(section.partition("\n")[::2] for section in sections)
    keys = {}
    for repository in repositories:
        origin = f"the fleet folder, for {repository.name}" if repository.key else repository.key_url
        keys[origin] = repository.key or kept.get(origin) or draft.ask(fetch_key, repository.key_url)
    return keys


def apt_files(repositories: list[Repository], rocm: RocmPackages | None) -> dict[str, str | None]:
    stanzas = [
        f"\nTypes: deb\nURIs: {repository.url}\nSuites: {repository.suite}\nComponents: main\n"
        f"Architectures: amd64\nSigned-By: {paths.APT_KEY}"
        for repository in repositories
        if not repository.named_in
    ]
    # A distribution's rocminfo has a higher version than AMD's. Above 1000, apt also downgrades.
    pins = [("*", "release o=repo.radeon.com", 600), ("amdgpu-dkms*", "release o=repo.radeon.com", 1001)]
    if rocm and is_core_sdk(rocm.version) and rocm.version.count(".") == 2:
        pins.append((f"amdrocm*{series(rocm.version)}*", f"version {rocm.version}*", 1001))
    preferences = ["\nPackage: {}\nPin: {}\nPin-Priority: {}".format(*pin) for pin in pins]
    return {paths.APT_SOURCES: managed(stanzas), paths.APT_PIN: managed(preferences if repositories else [])}


def dnf_files(repositories: list[Repository], _: RocmPackages | None) -> dict[str, str | None]:
    sections = [
        f"\n[rocmfleet-{repository.name}]\nname=AMD {repository.name}\nbaseurl={repository.url}\n"
        f"priority=50\ngpgcheck=1\ngpgkey=file://{paths.DNF_KEY}"
        for repository in repositories
    ]
    return {paths.DNF_REPO: managed(sections)}


LAYOUTS = {
    "apt": Layout(paths.APT_KEY, apt_files, "{system.compact_name}", "apt/{release}", "ubuntu"),
    "dnf": Layout(
        paths.DNF_KEY,
        dnf_files,
        "rhel{system.major}/{system.machine}",
        "el{system.major}/{release}/main",
        "el/{system.version}/main/{system.machine}",
    ),
}


def with_hosts_own_source(draft: Draft, repository: Repository) -> Repository:
    """AMD's instructions add such a file. http and https lead to the same lists."""
    place = f"{repository.url.partition(':')[2].lstrip('/')} {repository.suite}"
    for source, path in draft.snapshot.facts["apt_sources"].items():
        if source.partition(":")[2].lstrip("/") == place:
            if repository.key:
                draft.note(
                    f"{path} names {repository.url} already, so its key is used and not the profile's."
                )
            return replace(repository, named_in=path)
    return repository


def files(draft: Draft, desired: Desired) -> RepositoryFiles:
    """The files that tell the host's package manager of the repositories that it needs."""
    layout, repositories = LAYOUTS[draft.snapshot.facts["package_manager"]], []
    if desired.rocm and desired.rocm.source == "amd":
        repositories.append(rocm_repository(desired.rocm, draft.snapshot, layout))
    if desired.driver and desired.driver.source == "amdgpu-dkms":
        repositories.append(driver_repository(desired.driver, draft.snapshot, layout))
    repositories = [with_hosts_own_source(draft, repository) for repository in repositories]
    keys = keys_of(draft, [one for one in repositories if not one.named_in], layout.keyring)
    keyring = "".join(f"# {origin}\n{(key or '').strip()}\n" for origin, key in keys.items())
    contents = {layout.keyring: keyring or None, **layout.render(repositories, desired.rocm)}
    return RepositoryFiles(contents, has_keys=None not in keys.values())
