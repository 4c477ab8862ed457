import pytest

from tests.support.fleet import Fleet

# Under emulation, a boot takes about a minute.
TRIAL_SECONDS = 90


@pytest.fixture
def boot(tmp_path):
    """`boot(machines.UEFI)` gives a running virtual machine of that kind, and a fleet folder for it."""
    started = []

    def start(kind):
        started.append(kind.start(tmp_path / "vm"))
        fleet = Fleet(tmp_path / "fleet", started[0].ssh_config, seconds=2400)
        fleet.enlist(["vm"], trial_timeout=TRIAL_SECONDS)
        return started[0], fleet

    yield start
    for machine in started:
        machine.power_off()
