"""The one read of a host. It gathers raw text, writes nothing and starts no process on Debian.

Keys are `kind argument`. Costly kinds are answered only when asked for by key.
"""

from __future__ import annotations

import os

from rocmfleet.host import configuration, manifests, paths
from rocmfleet.host.reading import link, names, peek, read, read_bytes, read_shared, signature, which
from rocmfleet.host.wire import resolve

COSTLY = {
    "image": "initramfs.describe",
    "modinfo": "parameters.describe",
    "space": "files.free_space",
    "grub": "grub.describe",
    "grubby": "grub.entries",
    "resolve": "packages.preview",
    "url": "packages.fetch_key",
    "secure-boot": "driver.secure_boot",
    "kfd-users": "occupancy.kfd_users",
    "occupancy": "occupancy.describe",
    "wheel": "wheels.describe",
    "wheel-places": "wheels.locate",
    "sourcing": "sourcing.describe",
    "overwritten": "packages.overwritten",
    "inspect": "inspection.describe",
}
GPU_MODULES = ("amdgpu", "ttm", "amdttm")
PACKAGES = (
    *("roc", "hsa", "hip", "amd", "libhsa", "libamdhip", "librocblas", "firmware-amd"),
    *("linux-firmware", "linux-image", "linux-headers", "kernel-devel", "dkms", "acl", "patch"),
)
TOOLS = ("mkinitramfs", "dracut", "update-grub", "grubby", "setfacl", "apt-get", "dnf")
# /opt/rocm often belongs to whoever built it, so nothing read from it is taken to be small or sane.
MAX_INSTALLATIONS = 50
PLAIN = {
    "boot-id": "/proc/sys/kernel/random/boot_id",
    "running": "/proc/sys/kernel/osrelease",
    "cmdline": "/proc/cmdline",
    "os-release": "/etc/os-release",
    "state": paths.STATE,
    "grubenv": paths.GRUB_ENV,
    "bls-grubenv": "/boot/grub2/grubenv",
    "initramfs-policy": "/etc/initramfs-tools/update-initramfs.conf",
}


def boot_id() -> str:
    return peek(PLAIN["boot-id"])


def kernels() -> list[str]:
    found = [name[len("vmlinuz-") :] for name in names("/boot") if name.startswith("vmlinuz-")]
    return [kernel for kernel in found if os.path.exists(f"/lib/modules/{kernel}/modules.dep")]


def image_path(kernel: str) -> str:
    debian, fedora = f"/boot/initrd.img-{kernel}", f"/boot/initramfs-{kernel}.img"
    if os.path.exists(debian) or os.path.exists(fedora):
        return debian if os.path.exists(debian) else fedora
    return debian if os.path.exists("/etc/debian_version") else fedora


def driver_path(kernel: str) -> str:
    """The amdgpu module that modprobe would load, relative to the kernel's module folder."""
    index = read_bytes(f"/lib/modules/{kernel}/modules.dep") or b""
    at = index.find(b"/amdgpu.ko")
    while at >= 0:
        start = index.rfind(b"\n", 0, at) + 1
        if b":" not in index[start:at]:  # After the colon come the modules that this one needs.
            return index[start : index.index(b":", at)].decode()
        at = index.find(b"/amdgpu.ko", at + 1)
    return ""


def hardware() -> dict[str, str]:
    facts = {}
    nodes = "/sys/class/kfd/kfd/topology/nodes/"
    for node in names(nodes):
        facts["kfd " + node] = peek(nodes + node + "/properties")
    for address in names("/sys/bus/pci/devices"):
        device = "/sys/bus/pci/devices/" + address
        if peek(device + "/vendor") == "0x1002":
            driver = os.path.basename(link(device + "/driver"))
            facts["pci " + address] = f"{peek(device + '/device')} {peek(device + '/class')} {driver}"
    for module in GPU_MODULES:
        facts["live " + module] = live(module)
    facts["memory"] = peek("/proc/meminfo").partition("\n")[0]
    return facts


def live(module: str) -> str:
    """A loaded module's parameters, one to a line; empty if it is not loaded."""
    if not os.path.isdir("/sys/module/" + module):
        return ""
    folder = f"/sys/module/{module}/parameters/"
    return "\n" + "\n".join(f"{name}={peek(folder + name)}" for name in names(folder))


def boot() -> dict[str, str]:
    facts = {}
    for kernel in kernels():
        image, driver = image_path(kernel), driver_path(kernel)
        module = f"/lib/modules/{kernel}/{driver}"
        ours = link(f"/var/lib/dkms/{paths.DKMS_NAME}/kernel-{kernel}-{os.uname().machine}")
        fields = (
            image,
            signature(image) if os.path.exists(image) else "",
            driver,
            signature(module) if driver and os.path.exists(module) else "",
            ours.partition("/")[0],
            "headers" if os.path.exists(f"/lib/modules/{kernel}/build") else "",
        )
        facts["kernel " + kernel] = "\n".join(fields)
    trees = [
        name
        for name in names("/usr/src")
        if name.startswith(paths.DKMS_NAME + "-") and os.path.exists(f"/usr/src/{name}/dkms.conf")
    ]
    facts["driver-sources"] = " ".join(name.rpartition("-")[2] for name in trees)
    menu = read(paths.GRUB_CONFIG)
    if menu is not None:
        wanted = ("menuentry ", "submenu ", "linux", "set default=")
        facts["grub-menu"] = "\n".join(line for line in menu.split("\n") if line.lstrip().startswith(wanted))
    return facts


def packages(also: str) -> str:
    """Lines of `name version status`, for GPU packages, those in `also`, and any left half done."""
    wanted = PACKAGES + tuple(also.split())
    if os.path.exists("/etc/redhat-release") or not os.path.exists("/var/lib/dpkg/status"):
        listed: str = resolve("dnf.installed")(wanted) if which("rpm") else ""
        return listed
    lines = ["dpkg - interrupted"] if names("/var/lib/dpkg/updates") else []
    for stanza in (read("/var/lib/dpkg/status") or "").split("\n\n"):
        if stanza.startswith(wanted, len("Package: ")) or " ok installed\n" not in stanza:
            fields = dict(line.partition(": ")[::2] for line in stanza.split("\n"))
            if "Status" in fields:
                status = fields["Status"].rpartition(" ")[2]
                lines.append(f"{fields['Package']} {fields.get('Version', '-')} {status}")
    return "\n".join(lines)


def shared_names(folder: str) -> list[str]:
    """The entries of a folder that a user may have made unreadable, or a link to itself."""
    try:
        return [name for name in names(folder) if name.isascii() and name.isprintable()]
    except OSError:
        return []


def blas_targets(folder: str) -> str:
    """The names of rocBLAS's kernel files end in the target that they were built for."""
    ends = {name.partition("_gfx")[2].partition(".")[0].partition("-")[0] for name in shared_names(folder)}
    return " ".join(sorted("gfx" + end for end in ends if end.isalnum() and len(end) <= 4))


def rocm() -> dict[str, str]:
    facts = {}
    found = ["/opt/" + name for name in shared_names("/opt") if name.startswith("rocm-")]
    found += ["/opt/rocm/" + name for name in shared_names("/opt/rocm") if name.startswith("core")]
    for prefix in ("/opt/rocm", *found[:MAX_INSTALLATIONS]):
        if prefix != paths.RUNTIME and os.path.isdir(prefix):
            real = os.path.realpath(prefix).replace("\n", " ")
            version = (read_shared(prefix + "/.info/version") or "").strip().partition("\n")[0][:64]
            facts["rocm " + prefix] = f"{real}\n{version}\n{blas_targets(prefix + '/lib/rocblas/library')}"
    distro = f"/usr/lib/{os.uname().machine}-linux-gnu/rocblas"
    folders = [f"{distro}/{name}/library" for name in names(distro)]
    folders += [distro + "/library", "/usr/lib64/rocblas/library"]
    facts["distro-blas"] = " ".join(blas_targets(folder) for folder in folders)
    return facts


def survey_runtime(name: str) -> tuple[str, list[str]]:
    return manifests.survey(f"{paths.RUNTIMES}/{name}", f"{paths.MANIFESTS}/{name}")


def runtime(name: str) -> str:
    """`absent`, `intact` or `altered <file>`."""
    return survey_runtime(name)[0]


def recorded_runtimes() -> list[str]:
    """The runtimes that are ours: those that have a manifest."""
    return [name for name in names(paths.MANIFESTS) if not name.startswith(".")]


def active_runtime() -> str:
    """The runtime of ours that the link leads to; empty if there is no link, or it is someone else's."""
    folder, _, name = link(paths.RUNTIME).rpartition("/")
    return name if folder == paths.RUNTIMES and name in recorded_runtimes() else ""


def patched() -> dict[str, str]:
    facts = {"runtime-link": "", "recorded-runtimes": " ".join(recorded_runtimes())}
    active = active_runtime()
    if active:
        facts["runtime-link"] = link(paths.RUNTIME)
        facts["runtime " + active], added = survey_runtime(active)
        facts["runtime-additions"] = "\n".join(added[:10])
    elif os.path.lexists(paths.RUNTIME):
        facts["runtime-link"] = "occupied"
    cached = (paths.RUNTIME + "/").encode() in (read_bytes("/etc/ld.so.cache") or b"")
    facts["runtime-cached"] = "yes" if cached else ""
    return facts


def user(name: str) -> str:
    """`local|directory uid gid group...`, or nothing for an unknown name."""
    import grp
    import pwd

    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return ""
    held = os.getgrouplist(name, entry.pw_gid)
    groups = []
    for group in ("render", "video"):
        try:
            groups.append(group if grp.getgrnam(group).gr_gid in held else "!" + group)
        except KeyError:
            continue
    local = f"\n{name}:" in "\n" + (read("/etc/passwd") or "")
    return f"{'local' if local else 'directory'} {entry.pw_uid} {entry.pw_gid} {' '.join(groups)}"


def environ(pid: str) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in peek(f"/proc/{pid}/environ").split("\0"))


def service(unit_and_names: str) -> str:
    """The named variables of a running unit, one to a line; empty if it is not running."""
    unit, *wanted = unit_and_names.split()
    folder = "/sys/fs/cgroup/system.slice/"
    if "@" in unit:
        folder += "system-" + unit.partition("@")[0].replace("-", "\\x2d") + ".slice/"
    for pid in peek(folder + unit + "/cgroup.procs").split()[:1]:
        found = environ(pid)
        return "\n" + "\n".join(f"{name}={found[name]}" for name in wanted if name in found)
    return ""


def answer(questions: list[str]) -> dict[str, str]:
    cheap = {
        "live": live,
        "runtime": runtime,
        "user": user,
        "service": service,
        "search-folder": configuration.search_folder,
    }
    facts = {}
    for question in questions:
        kind, _, argument = question.partition(" ")
        facts[question] = (cheap[kind] if kind in cheap else resolve(COSTLY[kind]))(argument)
    return facts


def probe(questions: list[str], package_names: str) -> dict[str, str]:
    facts = {key: text for key, path in PLAIN.items() for text in [read(path)] if text is not None}
    facts["machine"] = os.uname().machine
    facts["tools"] = " ".join(tool for tool in TOOLS if which(tool))
    facts["systemd"] = "yes" if os.path.isdir("/run/systemd/system") else ""
    facts["packages"] = packages(package_names)
    return {
        **facts,
        **hardware(),
        **boot(),
        **configuration.read_all(),
        **rocm(),
        **patched(),
        **answer(questions),
    }
