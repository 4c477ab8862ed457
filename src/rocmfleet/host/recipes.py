"""Building a runtime from a recipe on a build host, never as root."""

from __future__ import annotations

import glob
import os
import re
import select
import subprocess
import tempfile
import time
from typing import Any, TypedDict

from rocmfleet.host import paths
from rocmfleet.host.checks import accounts
from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.platforms.registry import PACKAGE_MANAGERS
from rocmfleet.host.probe.facts import os_release
from rocmfleet.host.probe.platforms import package_manager
from rocmfleet.host.reading import names, read, untrusted_part, which
from rocmfleet.host.system import archive, commands, files, patches
from rocmfleet.host.wire import BYTES, beat, peer, progress

MAX_SECONDS = 24 * 3600


class Component(TypedDict, total=False):
    """One CMake project of a recipe. It has one of `git`, `sha256` and `debian_source`."""

    name: str
    git: str
    ref: str
    url: str
    sha256: str
    debian_source: str
    directory: str
    flags: list[str]
    patches: list[tuple[str, str]]


class Recipe(TypedDict, total=False):
    rocm: str
    needs: dict[str, list[str]]
    components: list[Component]


def platform_name(release: dict[str, str], machine: str) -> str:
    """Hosts of one platform can run each other's builds."""
    return re.sub(
        r"[^A-Za-z0-9_.-]", "_", f"{release.get('ID', 'linux')}{release.get('VERSION_ID', '')}-{machine}"
    )


def platform() -> str:
    """This host's platform, which can be told without root."""
    return platform_name(os_release(), os.uname().machine)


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
                    progress(line.decode(errors="replace"))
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


def checkout(component: Component, folder: str) -> str:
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


def make(component: Component, folder: str, staging: str) -> None:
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
    """Refuse a build host that lacks a package that the recipe names for its package manager."""
    manager = package_manager(which, os_release())
    missing = sorted(set(needs[manager]) - PACKAGE_MANAGERS[manager].present()) if manager in needs else []
    if missing:
        raise RefusedError(
            "The build host lacks packages that the recipe needs.",
            f"Run `sudo {manager} install {' '.join(missing)}` there.",
        )


def require_trusted_rocm() -> None:
    """CMake runs scripts from /opt/rocm, and here it would run them as someone who can use sudo."""
    inside = (f"/opt/rocm/{name}" for name in ("bin", "lib/cmake", "llvm", "share"))
    for path in filter(None, map(untrusted_part, inside)):
        if os.stat(path).st_uid != os.getuid() or os.stat(path).st_mode & 0o022:
            raise RefusedError(
                f"{path} can be written by another user, and the build would run code from it.",
                f"Run `sudo chown -R root: {path}; sudo chmod -R go-w {path}`, or build on another host.",
            )


def build(recipe: Recipe) -> str:
    """Stream the finished prefix back as a compressed archive, and answer with its checksum."""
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
                peer.send_bytes(BYTES, chunk)
    return checksum
