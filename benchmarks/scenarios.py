"""What is timed. Each scenario yields rows: a title, and each tool's runs."""

import hashlib
import os
import resource
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.delay import SLOW_PORT
from benchmarks.job import OURS, SSH, STOCK, Job, Run, timed
from lab.hosts import Lab
from tests.support import archives
from tests.support.fleet import BIN, ROOT, Fleet

Row = tuple[str, dict[str, list[Run]]]
RUNS = 3
APPLIERS = ("rocmfleet apply", "pyinfra deploy.py")


def in_turn(run: Callable[[str], Run], tools: Sequence[str], times: int = RUNS) -> dict[str, list[Run]]:
    """The tools take turns, so that a slow minute falls on all of them."""
    rounds = [{tool: run(tool) for tool in tools} for _ in range(times)]
    return {tool: [one[tool] for one in rounds] for tool in tools}


def fresh(lab: Lab, root: Path, count: int, *, rebuilt: bool = True) -> Job:
    lab.destroy()
    hosts = lab.add(*[["gfx1031"]] * count)
    if not rebuilt:
        # Only a first apply rebuilds. Where that is not timed, a small image gets the hosts there sooner.
        for host in hosts:
            host.run(
                "rm /usr/share/initramfs-tools/hooks/[!k]*; "
                "echo COMPRESSLEVEL=1 > /etc/initramfs-tools/conf.d/quick"
            )
    return Job(root, lab.ssh_config, [host.name for host in hosts])


def converged(lab: Lab, root: Path, count: int, *tools: str) -> Job:
    job = fresh(lab, root, count, rebuilt=False)
    for host in lab.hosts:
        host.run("echo 'options amdgpu noretry=0' > /etc/modprobe.d/peer.conf")
    for tool in (*tools, "rocmfleet apply"):
        job.run(tool)
    return job


def twenty(lab: Lab, root: Path) -> Iterator[Row]:
    job = converged(lab, root, 20, STOCK)
    yield "20 converged hosts", in_turn(job.run, ["Ansible", "Mitogen", STOCK, SSH, *OURS])
    yield "Installation checks, 20 hosts", in_turn(job.run, ["rocmfleet status", "rocmfleet verify"])
    others = ("history", "discover", "rollout --dry", "status --save saved")
    yield "Other commands, 20 hosts", in_turn(job.run, [f"rocmfleet {one}" for one in others])
    slow = root / "slow_config"
    slow.write_text(f"Port {SLOW_PORT}\n".join(["Host *\n", lab.ssh_config.read_text()]))
    known = lab.folder / "known_hosts"
    known.write_text(known.read_text() + known.read_text().replace(":2222", f":{SLOW_PORT}"))
    relay = [sys.executable, "-m", "benchmarks.delay", *(host.address for host in lab.hosts)]
    with subprocess.Popen(relay, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            yield (
                "20 converged hosts over a 50 ms link",
                in_turn(Job(root, slow, job.hosts).run, [STOCK, *OURS]),
            )
        finally:
            process.kill()


def first_apply(lab: Lab, root: Path) -> Iterator[Row]:
    yield "First apply, 20 hosts", in_turn(lambda tool: fresh(lab, root, 20).run(tool), [STOCK, *APPLIERS])


def hundred(lab: Lab, root: Path) -> Iterator[Row]:
    job, stages = converged(lab, root, 100, STOCK), iter(range(1, 100))
    yield "100 converged hosts", in_turn(job.run, [STOCK, SSH, *OURS])

    def change(tool: str) -> Run:
        job.set_stage(str(next(stages)))
        return job.run(tool)

    yield "One variable changed, 100 hosts", in_turn(change, [STOCK, *APPLIERS])


def many(lab: Lab, root: Path) -> Iterator[Row]:
    lab.destroy()
    job = Job(root, lab.ssh_config, [host.name for host in lab.add(*[["gfx1031"]] * 250)])
    job.fleet.profile("fixes: [gfx-override]")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    job.run("rocmfleet apply")
    tools = ["rocmfleet status", "pyinfra deploy.py"]
    yield "250 converged hosts, 1,024 open files", in_turn(job.run, tools)
    others = ("verify", "history", "discover", "rollout --dry", "rollback -y")
    yield "Other commands, 250 hosts (one run)", in_turn(job.run, [f"rocmfleet {one}" for one in others], 1)
    job.run("rocmfleet apply -y --retry")
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        dead = "".join(
            f"Host ws{number:03}\n HostName 127.0.0.1\n Port {silent.getsockname()[1]}\n"
            for number in range(25, 251, 50)
        )
        lab.ssh_config.write_text(dead + lab.ssh_config.read_text())
        yield "The same, 5 of them dead (10 s timeout)", in_turn(lambda tool: job.run(tool, [1]), tools)


def large_archive(lab: Lab, root: Path) -> Iterator[Row]:
    job, prefix = fresh(lab, root, 3), root / "prefix"
    job.fleet.write(f"prefix/{archives.LIBRARY}", archives.library())
    subprocess.run(
        "head -c 1G /dev/urandom > blob; tar -cf ../large.tar .", shell=True, cwd=prefix, check=True
    )
    checksum = hashlib.sha256()
    with (root / "large.tar").open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
    job.fleet.profile(f"runtime: {{archive: large.tar, sha256: {checksum.hexdigest()}}}")
    yield "Upload of 1 GiB to 3 hosts (one run)", in_turn(job.run, ["rocmfleet apply"], 1)
    yield "The same hosts, converged", in_turn(job.run, ["rocmfleet status", "rocmfleet verify"])


def offline(_: Lab, root: Path) -> Iterator[Row]:
    def on_samples(tool: str) -> Run:
        program, *words = tool.split()
        return timed([BIN / program, *words], ROOT, dict(os.environ))

    yield (
        "Start-up",
        in_turn(
            on_samples, ["pyinfra --version", "rocmfleet --help", "rocmfleet check", "rocmfleet fixes"], 9
        ),
    )
    kinds = ("rdna1", "rdna2", "rdna3", "cdna2")
    for count in (200, 2000):
        fleet, names = Fleet(root / str(count), root / "none"), [f"ws{number:04}" for number in range(count)]
        fleet.enlist(names, None)
        shutil.copytree(ROOT / "profiles", fleet.root / "profiles")
        for number, name in enumerate(names):
            fleet.write(f"profiles/{name}.yaml", f"extends: {kinds[number % 4]}\nenv: {{SEAT: {number}}}")
            fleet.write(
                f"saved/{name}.json", (ROOT / f"lab/snapshots/ws00{number % 4 + 1}.json").read_bytes()
            )
        tools = ["rocmfleet check", "rocmfleet plan --from saved"]
        yield (
            f"{count:,} hosts, each with its own profile",
            in_turn(
                lambda tool, at=fleet: timed([BIN / "rocmfleet", *tool.split()[1:]], at.root, at.env), tools
            ),
        )


SCENARIOS = {one.__name__: one for one in (offline, twenty, first_apply, hundred, large_archive, many)}
