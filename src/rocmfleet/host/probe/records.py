"""What the probe answers with. Saved snapshots hold these records too. A host never imports this module."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

ObstacleKind = Literal["writable", "read-only", "full", "not-a-folder", "not-a-file"]
Audience = Literal["everyone", "private", "writable"]


class Stamp(TypedDict):
    signature: str
    """It changes whenever the file's content may have."""
    size: int
    mtime: int


class KernelFacts(TypedDict):
    image: str
    image_stamp: Stamp | None
    generator: str
    """What builds its image; empty if nothing here can."""
    driver: str
    """Its amdgpu module, relative to its module folder."""
    driver_stamp: Stamp | None
    has_built_in_driver: bool
    patched: str
    """The DKMS build under our name that is installed for it."""
    has_headers: bool


class PciDevice(TypedDict):
    device: str
    kind: str
    driver: str


class Package(TypedDict):
    name: str
    version: str
    status: str
    is_held: bool


class NamedFile(TypedDict):
    """Whatever stands under one of our names. The state says whether it is ours."""

    text: str
    is_regular: bool
    has_our_mode: bool


class ForeignFile(TypedDict):
    text: str
    first_name: str
    """Its own path, unless it is a link to another file that the probe read."""
    audience: Audience
    """`writable` if a user can change it, `private` if some user cannot read it."""


class Obstacle(TypedDict):
    """Why root should not or cannot write somewhere, and the path that is the cause."""

    kind: ObstacleKind
    path: str


class InstallationFacts(TypedDict):
    prefix: str
    version: str | None
    blas_targets: list[str]


class RuntimeCondition(TypedDict):
    is_present: bool
    altered: str
    """The first entry that differs from the archive."""
    additions: list[str]


class RuntimeFacts(TypedDict):
    active: str
    condition: RuntimeCondition | None
    """Of the active one."""
    is_occupied: bool
    """Somebody else's link or folder has the name of our link."""
    is_cached: bool
    recorded: list[str]


class BootMenu(TypedDict):
    cmdline: str
    boot_loader: str
    boot_menu: str
    """What matters of grub.cfg, or systemd-boot's loader.conf."""
    boot_environment: str
    """grubenv, or systemd-boot's variables in the same form."""
    boot_entries: dict[str, str]
    """The text of each entry file, and of the command line for new ones."""


class Facts(BootMenu):
    state: str | None
    boot_id: str
    booted_at: int
    running: str
    machine: str
    os: dict[str, str]
    memory_kib: int
    has_systemd: bool
    has_setfacl: bool
    kfd_nodes: dict[str, str]
    pci: dict[str, PciDevice]
    modules: dict[str, LoadedModule]
    kernels: dict[str, KernelFacts]
    images_are_frozen: bool
    driver_sources: list[str]
    package_manager: str
    apt_sources: dict[str, str]
    """The file that names each of AMD's repositories, by its address and suite, less those of ours."""
    packages: list[Package]
    named_files: dict[str, NamedFile]
    modprobe_files: dict[str, ForeignFile]
    login_scripts: dict[str, ForeignFile]
    obstacles: dict[str, Obstacle]
    installations: dict[str, InstallationFacts]
    distro_blas_targets: list[str]
    runtime: RuntimeFacts


class Reading(TypedDict):
    """The facts, and the answers to the questions that rode along."""

    facts: Facts
    answers: list[Any]


class LoadedModule(TypedDict):
    is_loaded: bool
    parameters: dict[str, str]


class Account(TypedDict):
    exists: bool
    is_local: bool
    gid: int
    gpu_groups: dict[str, bool]
    """Each of the GPU's groups that the host has, and whether the user is in it."""


class Service(TypedDict):
    is_running: bool
    variables: dict[str, str]
