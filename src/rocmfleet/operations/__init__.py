"""pyinfra operations. `provision` does all that a profile says; each of the others is one mechanism.

A mechanism's operation replaces its own part of what the host was last given, and keeps the rest.
"""

from rocmfleet.operations.access import gpu_users
from rocmfleet.operations.driver import driver
from rocmfleet.operations.environment import environment
from rocmfleet.operations.generations import remove, rollback
from rocmfleet.operations.initramfs import initramfs
from rocmfleet.operations.kernel_args import kernel_args
from rocmfleet.operations.modprobe import module_options
from rocmfleet.operations.packages import rocm
from rocmfleet.operations.power_cap import power_cap
from rocmfleet.operations.profiles import fixes, provision, verify
from rocmfleet.operations.runtime import runtime

__all__ = [
    "driver",
    "environment",
    "fixes",
    "gpu_users",
    "initramfs",
    "kernel_args",
    "module_options",
    "power_cap",
    "provision",
    "remove",
    "rocm",
    "rollback",
    "runtime",
    "verify",
]
