"""The one read of a host. It gathers raw text, writes nothing and starts no process on Debian.

Keys are `kind argument`. Costly kinds are answered only when asked for by key.
"""

from __future__ import annotations

import os

from rocmfleet.host import paths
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
    "overwritten": "packages.overwritten",
    "inspect": "inspection.describe",
}
GPU_MODULES = ("amdgpu", "ttm", "amdttm")
GPU_VARIABLES = (
    *("HSA_", "ROCR_", "ROCM_", "HIP_", "MIOPEN_", "ROCBLAS_", "ROCFORGE_", "GPU_MAX_"),
    *("PYTORCH_", "TORCH_", "CUDA_VISIBLE_DEVICES", "/opt/rocm"),
)
SECRETS = ("TOKEN", "SECRET", "PASSW", "KEY")
PACKAGES = (
    *("roc", "hsa", "hip", "amd", "libhsa", "libamdhip", "librocblas", "firmware-amd"),
    *("linux-firmware", "linux-image", "linux-headers", "kernel-devel", "dkms", "acl", "patch"),
)
TOOLS = ("mkinitramfs", "dracut", "update-grub", "grubby", "setfacl", "apt-get", "dnf")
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


def read_bytes(path: str) -> bytes | None:
    """Only a missing file is absent; any other error fails the probe."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read(path: str) -> str | None:
    data = read_bytes(path)
    return None if data is None else data.decode(errors="replace")


def peek(path: str) -> str:
    """A file of /sys or /proc, which may refuse to be read or vanish while it is."""
    try:
        return (read(path) or "").strip()
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def link(path: str) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def signature(path: str) -> str:
    """Changes whenever the file's content may have."""
    info = os.lstat(path)
    return f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"


def which(tool: str) -> str:
    found = (folder + "/" + tool for folder in os.environ["PATH"].split(":"))
    return next((path for path in found if os.access(path, os.X_OK)), "")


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
    trees = [name for name in names("/usr/src") if name.startswith(paths.DKMS_NAME + "-")]
    facts["driver-sources"] = " ".join(name.rpartition("-")[2] for name in trees)
    menu = read(paths.GRUB_CONFIG)
    if menu is not None:
        wanted = ("menuentry ", "submenu ", "linux", "set default=")
        facts["grub-menu"] = "\n".join(line for line in menu.split("\n") if line.lstrip().startswith(wanted))
    return facts


def concerns_gpu(line: str) -> bool:
    return any(word in line for word in GPU_VARIABLES) and not any(word in line for word in SECRETS)


def without_secrets(text: str) -> str:
    """People keep tokens in these files: of a foreign line, at most its name leaves the host."""
    kept, ours = [], False
    for line in text.split("\n"):
        ours = ours or line.startswith(paths.BEGIN)
        name, equals, _ = line.partition("=")
        named = equals and name.replace("export ", "").strip().isidentifier()
        kept.append(line if ours or concerns_gpu(line) else name + "=" if named else "")
        ours = ours and not line.startswith(paths.END)
    return "\n".join(kept)


def configuration() -> dict[str, str]:
    facts = {}
    units = [f"{paths.UNITS}/{name}" for name in names(paths.UNITS) if name.endswith(".d")]
    for path in (*paths.OWNED, *(f"{unit}/{paths.UNIT_DROP_IN}" for unit in units)):
        if os.path.lexists(path):
            info = os.lstat(path)
            facts["file " + path] = read(path) or ""
            facts["mode " + path] = f"{info.st_mode:o} {info.st_uid}"
    for folder in paths.MODPROBE_DIRS[: -1 if os.path.islink("/lib") else None]:
        for name in names(folder):
            if name.endswith(".conf") and name[0] != "." and f"{folder}/{name}" != paths.MODPROBE:
                facts[f"modprobe {folder}/{name}"] = read(f"{folder}/{name}") or ""
    scripts = ["/etc/profile.d/" + name for name in names("/etc/profile.d") if name.endswith(".sh")]
    for path in (paths.ENVIRONMENT, "/etc/profile", "/etc/bash.bashrc", *scripts):
        text = read(path) or ""
        if path == paths.ENVIRONMENT or (path != paths.SHELL and any(word in text for word in GPU_VARIABLES)):
            facts["variables " + path] = without_secrets(text)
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


def blas_targets(folder: str) -> str:
    """The names of rocBLAS's kernel files end in the target that they were built for."""
    ends = {name.partition("_gfx")[2].partition(".")[0].partition("-")[0] for name in names(folder)}
    return " ".join(sorted("gfx" + end for end in ends if end))


def rocm() -> dict[str, str]:
    facts = {}
    found = ["/opt/" + name for name in names("/opt") if name.startswith("rocm-")]
    found += ["/opt/rocm/" + name for name in names("/opt/rocm") if name.startswith("core")]
    for prefix in ("/opt/rocm", *found):
        if prefix != paths.RUNTIME and os.path.isdir(prefix):
            real = os.path.realpath(prefix)
            blas = blas_targets(prefix + "/lib/rocblas/library")
            facts["rocm " + prefix] = f"{real}\n{peek(prefix + '/.info/version')}\n{blas}"
    distro = f"/usr/lib/{os.uname().machine}-linux-gnu/rocblas"
    folders = [f"{distro}/{name}/library" for name in names(distro)]
    folders += [distro + "/library", "/usr/lib64/rocblas/library"]
    facts["distro-blas"] = " ".join(blas_targets(folder) for folder in folders)
    return facts


def runtime(name: str) -> str:
    """`absent`, `intact` or `altered <file>`. Only files that were touched are hashed again."""
    prefix, manifest = f"{paths.RUNTIMES}/{name}", read(f"{paths.MANIFESTS}/{name}")
    if manifest is None or not os.path.isdir(prefix):
        return "absent"
    rows = {row[2]: row for row in (line.split(" ", 2) for line in manifest.split("\0"))}
    present = {
        os.path.join(folder, entry)[len(prefix) + 1 :]
        for folder, folders, files in os.walk(prefix)
        for entry in folders + files
    }
    for path in sorted(present.symmetric_difference(rows)):
        return "altered " + path
    for known, identity, path in rows.values():
        full = f"{prefix}/{path}"
        if signature(full) != known and resolve("runtime.identity")(full) != identity:
            return "altered " + path
    return "intact"


def patched() -> dict[str, str]:
    facts = {"runtime-link": link(paths.RUNTIME), "runtimes": " ".join(names(paths.RUNTIMES))}
    if facts["runtime-link"]:
        active = os.path.basename(facts["runtime-link"])
        facts["runtime " + active] = runtime(active)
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
    cheap = {"live": live, "runtime": runtime, "user": user, "service": service}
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
    return {**facts, **hardware(), **boot(), **configuration(), **rocm(), **patched(), **answer(questions)}
