import fcntl
import os

import pytest
from hypothesis import settings

from lab.hosts import Lab
from lab.images import CACHE, MIRROR, namespaces_available
from tests.support.acts import QUICK_IMAGE, put
from tests.support.fleet import Fleet
from tests.support.platforms import AS_ROCKY, ROCKY_REPOSITORY

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def network():
    """A part of the loopback range that no other test process is using."""
    if os.geteuid() or not namespaces_available():
        pytest.fail("Lab hosts need root and namespaces. `pytest tests/unit` runs the tests that do not.")
    CACHE.mkdir(parents=True, exist_ok=True)
    for number in range(100, 200):
        with (CACHE / f"network-{number}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield number
            return


@pytest.fixture
def lab(network):
    made = Lab(f"test-{network}", network)
    yield made
    made.destroy()


@pytest.fixture
def fleet(lab, tmp_path):
    return Fleet(tmp_path / "fleet", lab.ssh_config)


@pytest.fixture
def host(lab, fleet):
    """One RX 6700 XT workstation, with the profile `lab`."""
    (only,) = lab.add(["gfx1031"])
    fleet.enlist([only])
    return only


@pytest.fixture
def mirrored(lab, fleet):
    """The same, with apt, dnf, DKMS and the lab's repositories."""
    (only,) = lab.add(["gfx1031"], image=MIRROR)
    fleet.enlist([only])
    only.run(QUICK_IMAGE)
    return only


@pytest.fixture
def rocky(mirrored):
    """That host as Rocky Linux, with its distribution's repository."""
    mirrored.run(AS_ROCKY + "echo installonlypkgs=kernel-devel >> /etc/dnf/dnf.conf")
    put(mirrored, "/etc/yum.repos.d/rocky.repo", ROCKY_REPOSITORY.format("rocky"))
    return mirrored


@pytest.fixture
def folder(tmp_path):
    """A fleet folder whose one host is never contacted."""
    made = Fleet(tmp_path / "fleet", tmp_path / "ssh_config")
    made.enlist(["ws001"], ssh_hostname="127.0.0.1", ssh_port=9)
    return made


@pytest.fixture
def start(lab, fleet):
    """`start("gfx1031", "gfx90a gfx90a")` gives two hosts, both with the profile `lab`."""

    def started(*hardware, **options):
        hosts = lab.add(*(cards.split() for cards in hardware), **options)
        fleet.enlist(hosts)
        return hosts

    return started
