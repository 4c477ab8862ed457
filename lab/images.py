"""The root file systems of lab hosts: a Debian 13 base, and layers of packages over it."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("ROCMFLEET_LAB", "/var/cache/rocmfleet-lab"))
SCRIPTS = Path(__file__).parent / "scripts"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    """What `scripts/<name>.sh` makes of its parent."""

    name: str
    parent: "Image | None" = None

    @property
    def script(self) -> Path:
        return SCRIPTS / f"{self.name}.sh"

    @property
    def path(self) -> Path:
        recipe = self.script.read_bytes() + (self.parent.path.name.encode() if self.parent else b"")
        return CACHE / "images" / f"{self.name}-{hashlib.sha256(recipe).hexdigest()[:10]}"

    @property
    def layers(self) -> str:
        """The `lowerdir` of an overlay mount."""
        return f"{self.path}:{self.parent.layers}" if self.parent else str(self.path)

    def build(self) -> "Image":
        if self.parent:
            self.parent.build()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with (self.path.parent / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.path.exists():
                self._make()
        return self

    def _make(self) -> None:
        print(f"Building the lab's {self.name} image; this happens once.", file=sys.stderr)
        work = self.path.parent / f"{self.name}.partial"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        log = self.path.parent / f"{self.name}.log"
        script = SCRIPTS / "layer.sh" if self.parent else self.script
        inputs = {"LAYERS": self.parent.layers if self.parent else "", "SCRIPT": str(self.script)}
        with log.open("w") as output:
            done = subprocess.run(
                isolated("sh", "-eu", str(script)),
                cwd=work,
                env={**os.environ, "PATH": PATH, "LC_ALL": "C", **inputs},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                check=False,
            )
        if done.returncode:
            raise RuntimeError(f"The {self.name} image did not build:\n{log.read_text()[-2000:]}")
        (work / "upper").rename(self.path)
        shutil.rmtree(work)


def isolated(*command: str) -> list[str]:
    """`command` with mounts and processes that end when it does."""
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *command]


def namespaces_available() -> bool:
    if not shutil.which("unshare"):
        return False
    return subprocess.run(isolated("true"), capture_output=True, check=False).returncode == 0


BASE = Image("base")
TOOLS = Image("tools", BASE)
ROCM = Image("rocm", TOOLS)
MIRROR = Image("mirror", TOOLS)
BOOTABLE = Image("bootable", TOOLS)
