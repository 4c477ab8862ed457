"""The power cap of each GPU: its hwmon file for now, and a udev rule for later boots.

`plan/mechanisms/power_cap.py` checks each card's limits, and `host/mechanisms/power_cap.py` sets it.
"""

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def power_cap(watts: int | None) -> Commands:
    """Cap the power of the host's GPUs, at once and at each boot.

    + watts: for each GPU, within the card's own limits; with None, each gets back the cap that it had

    **Example:**

    .. code:: python

        operations.power_cap(watts=180)
    """
    yield from amend("power_cap", power_cap=watts)
