"""Boot settings. The initramfs and the boot menu follow them, and the next boot is a trial."""

from collections.abc import Mapping, Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def module_options(options: Mapping[str, Mapping[str, str | int]]) -> Commands:
    """Set exactly these parameters, by module: `{"amdgpu": {"noretry": 0}}`."""
    yield from amend(module_options=options)


@operation()
def kernel_args(arguments: Sequence[str]) -> Commands:
    """Add exactly these arguments to the kernel's command line."""
    yield from amend(kernel_args=arguments)
