"""Building a runtime from a recipe on a build host, never as root."""

from __future__ import annotations

import glob
import os
import re
import select
import subprocess
import tempfile
import time

from rocmfleet.host import accounts, archive, commands, files, patches, paths
from rocmfleet.host.reading import names, read, untrusted_part
from rocmfleet.host.wire import DATA, PROGRESS, HostError, beat, peer, progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_SECONDS = 24 * 3600


def platform() -> dict[str, str]:
    """The part of a probe that names the platform, which needs no root."""
    return {"os-release": read("/etc/os-release") or "", "machine": os.uname().machine}


def logged(*command: str, **options: Any) -> None:
    """Run a command, and send on each line that it prints. It stops if nobody listens."""
    progress("$ " + " ".join(command))
    deadline, pending = time.monotonic() + MAX_SECONDS, b""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        **options,
    ) as process:
        assert process.stdout
        while peer.listening and time.monotonic() < deadline:
            if select.select([process.stdout], [], [], 1)[0]:
                chunk = os.read(process.stdout.fileno(), 1 << 16)
                *lines, pending = (pending + (chunk or b"\n")).split(b"\n")
                for line in filter(None, lines):
                    peer.send(PROGRESS, line)
                if not chunk:
                    break
            beat()
        else:
            commands.kill_group(process)
    if process.returncode:
        raise HostError(f"`{' '.join(command[:2])}` failed with status {process.returncode}.")


def debian_source(package: str, folder: str) -> str:
    """From the host's own archives, read as source archives through a private apt."""
    for part in ("sources", "lists/partial", "cache"):
        os.makedirs(f"{folder}/apt/{part}")
    listed = ["/etc/apt/sources.list.d/" + name for name in names("/etc/apt/sources.list.d")]
    for index, path in enumerate(["/etc/apt/sources.list", *listed]):
        text = re.sub(r"(?m)^(Types:\s*)?deb(-src| deb-src)?(?=\s)", r"\1deb-src", read(path) or "")
        with open(f"{folder}/apt/sources/{index}{os.path.splitext(path)[1]}", "w") as copy:
            copy.write(text)
    places = {
        "Dir::Etc::SourceList": "/dev/null",
        "Dir::Etc::SourceParts": folder + "/apt/sources",
        "Dir::State::Lists": folder + "/apt/lists",
        "Dir::Cache": folder + "/apt/cache",
    }
    apt = ("apt-get", "--quiet", *(f"--option={name}={path}" for name, path in places.items()))
    commands.attempt(*apt, "update", limit="slow")
    logged(*apt, "source", package, cwd=folder)
    return os.path.dirname(glob.glob(folder + "/*/debian")[0])


def checkout(component: dict[str, Any], folder: str) -> str:
    if "debian_source" in component:
        return debian_source(component["debian_source"], folder)
    tree = folder + "/source"
    os.mkdir(tree)
    if "git" in component:
        logged("git", "init", "--quiet", cwd=tree)
        logged("git", "fetch", "--depth=1", "--", component["git"], component["ref"], cwd=tree)
        logged("git", "checkout", "--quiet", "FETCH_HEAD", cwd=tree)
        return tree
    with archive.received(component["sha256"], folder, component.get("url", "")) as file:
        archive.unpack(file, tree)
    return archive.top_folder(tree, (component.get("directory", "").partition("/")[0],))


def make(component: dict[str, Any], folder: str, staging: str) -> None:
    os.mkdir(folder)
    tree = checkout(component, folder)
    patches.apply_all(tree, component["patches"])
    logged(
        *("cmake", "-S", os.path.join(tree, component.get("directory", "")), "-B", folder + "/build"),
        *("-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_INSTALL_LIBDIR=lib"),
        f"-DCMAKE_INSTALL_PREFIX={paths.RUNTIME}",
        f"-DCMAKE_PREFIX_PATH={staging}{paths.RUNTIME};/opt/rocm",
        *component.get("flags", []),
    )
    logged("cmake", "--build", folder + "/build", "--parallel", str(len(os.sched_getaffinity(0))))
    logged("cmake", "--install", folder + "/build", env={**os.environ, "DESTDIR": staging})


def require_packages(needs: dict[str, list[str]]) -> None:
    from rocmfleet.host import apt, dnf

    manager, module = ("dnf", dnf) if os.path.exists("/etc/redhat-release") else ("apt", apt)
    missing = sorted(set(needs[manager]) - module.present()) if manager in needs else []
    if missing:
        raise HostError(
            "The build host lacks packages that the recipe needs.",
            f"Run `sudo {manager} install {' '.join(missing)}` there.",
            "refused",
        )


def require_trusted_rocm() -> None:
    """CMake runs scripts from /opt/rocm, and here it would run them as someone who can use sudo."""
    inside = (f"/opt/rocm/{name}" for name in ("bin", "lib/cmake", "llvm", "share"))
    for path in filter(None, map(untrusted_part, inside)):
        if os.stat(path).st_uid != os.getuid() or os.stat(path).st_mode & 0o022:
            raise HostError(
                f"{path} can be written by another user, and the build would run code from it.",
                f"Run `sudo chown -R root: {path}; sudo chmod -R go-w {path}`, or build on another host.",
                "refused",
            )


def build(recipe: dict[str, Any]) -> dict[str, str]:
    """Stream the finished prefix back as a compressed archive."""
    peer.all_sources()
    require_packages(recipe.get("needs", {}))
    if os.getuid() == 0:
        accounts.become(accounts.nobody())
    else:
        require_trusted_rocm()
        accounts.forbid_new_privileges()
    with tempfile.TemporaryDirectory(prefix="rocmfleet-build-", dir="/var/tmp") as folder:
        os.environ["HOME"] = folder
        for index, component in enumerate(recipe["components"]):
            progress("== " + component["name"])
            make(component, f"{folder}/{index}", folder + "/staging")
        prefix = folder + "/staging" + paths.RUNTIME
        os.makedirs(prefix + "/.info", exist_ok=True)
        with open(prefix + "/.info/version", "w") as version:
            version.write(recipe["rocm"] + "\n")
        logged("tar", "--create", "--gzip", "--sort=name", "-f", folder + "/out", "-C", prefix, ".")
        with open(folder + "/out", "rb") as result:
            checksum = files.digest(result)
            result.seek(0)
            for chunk in iter(lambda: result.read(1 << 20), b""):
                peer.send(DATA, chunk)
    return {"sha256": checksum}
