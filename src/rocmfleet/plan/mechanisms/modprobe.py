"""The mechanism for module options: one file of ours in /etc/modprobe.d, checked against each kernel."""

from dataclasses import dataclass, replace

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import modprobe as on_host
from rocmfleet.host.platforms.registry import GENERATORS
from rocmfleet.host.probe.hardware import GPU_MODULES
from rocmfleet.plan import ownership
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.problems import suggest
from rocmfleet.profile.merge import argument_name


@dataclass(frozen=True)
class OptionsFile:
    """Our file in /etc/modprobe.d, once the plan is carried out."""

    content: str | None
    changes: bool
    is_foreign: bool
    """Somebody else's file has its name."""


@dataclass(frozen=True)
class Unsuitable:
    """Why a kernel would not take an option."""

    kernel: str
    info: on_host.ModuleInfo
    expected: str
    """What the parameter takes; empty if the kernel has no such parameter."""


def render(desired: Desired) -> str | None:
    lines = []
    for module, options in sorted(desired.module_options.items()):
        lines += [f"options {module} {name}={value}" for name, value in sorted(options.items())]
    return managed(lines)


def unsuitable_for(draft: Draft, name: str, value: str) -> list[Unsuitable]:
    """Hold `module.parameter=value` against every kernel. Only the next one has to know the name."""
    module, _, parameter = name.partition(".")
    objections = []
    for kernel in draft.snapshot.kernels.values():
        info = draft.ask(on_host.module_info, kernel.version, module)
        if info is None:
            continue
        expected = on_host.type_error(info, parameter, value)
        if expected or (parameter not in info["types"] and kernel == draft.snapshot.next_kernel):
            objections.append(Unsuitable(kernel.version, info, expected))
    return objections


def validate(draft: Draft, desired: Desired) -> None:
    """Refuse an option that would stop a module from loading, or that the next kernel would ignore."""
    for name, value in desired.parameters.items():
        module, _, parameter = name.partition(".")
        for objection in unsuitable_for(draft, name, value):
            kernel = objection.kernel
            if objection.expected:
                draft.refuse(
                    f"{name}={value} would stop {module} from loading on {kernel}: "
                    f"it takes {objection.expected}.",
                    "Correct the value.",
                )
            elif objection.info["exists"]:
                draft.refuse(
                    f"The {module} of {kernel}, which boots next, has no parameter `{parameter}`.",
                    suggest(parameter, objection.info["types"]),
                )
            else:
                hint = (
                    "Uninstall that kernel, or install its modules."
                    if module in GPU_MODULES
                    else "Check its name."
                )
                draft.refuse(f"{kernel}, which boots next, has no module `{module}`.", hint)
    for module in desired.module_options:
        require_loadable(draft, module)


def require_loadable(draft: Draft, module: str) -> None:
    kernel = draft.snapshot.next_kernel
    info = draft.ask(on_host.module_info, kernel.version, module) if kernel else None
    if kernel and info and info.get("is_built_in"):
        draft.refuse(
            f"{module} is built into {kernel.version}, which boots next, so modprobe.d does not reach it.",
            f"Give its options under `kernel_args`, as `{module}.NAME=VALUE`.",
        )


def without_unsuitable(draft: Draft, desired: Desired) -> Desired:
    """For a way back, leave out each value that would stop a module from loading.

    A kernel ignores a name that it does not know, so those stay. A module that is yet to be built cannot
    be asked.
    """
    if desired.driver != draft.snapshot.applied.driver:
        return desired
    unfit = set()
    for name, value in desired.parameters.items():
        if objections := [
            objection for objection in unsuitable_for(draft, name, value) if objection.expected
        ]:
            unfit.add(name)
            draft.warn(
                f"{name}={value} is left out of that generation: {objections[0].kernel} does not take it.",
                "Apply a profile for this host.",
            )
    options = {
        module: {name: value for name, value in values.items() if f"{module}.{name}" not in unfit}
        for module, values in desired.module_options.items()
    }
    return replace(
        desired,
        module_options={module: values for module, values in options.items() if values},
        kernel_args=[argument for argument in desired.kernel_args if argument_name(argument) not in unfit],
    )


def generator_drop_ins(snapshot: Snapshot, *, has_options: bool) -> dict[str, str | None]:
    """The files by which initramfs generators are told to put our options into their images."""
    in_use = {kernel.generator for kernel in snapshot.kernels.values()}
    return {
        generator.drop_in: managed([generator.drop_in_line]) if has_options and name in in_use else None
        for name, generator in GENERATORS.items()
        if generator.drop_in
    }


def plan(draft: Draft, desired: Desired, *, new_driver: bool) -> OptionsFile:
    snapshot, content = draft.snapshot, render(desired)
    is_foreign = ownership.is_foreign(snapshot, paths.MODPROBE)
    if content and not snapshot.kernels:
        draft.refuse_step(
            "Module options were left out: /boot has no kernel to check them against.",
            "They need Debian's or Fedora's layout of /boot.",
        )
        return OptionsFile(snapshot.file(paths.MODPROBE), False, is_foreign)
    if content and new_driver:
        check = step(on_host.require_parsable, snapshot.next_version, desired.module_options)
        draft.add(Change("module options", Action.CHECK, step=check))
    # Dracut fails over a listed file that is missing, so a drop-in comes last and goes first.
    drop_ins = generator_drop_ins(snapshot, has_options=bool(content))
    files = {paths.MODPROBE: content, **drop_ins} if content else {**drop_ins, paths.MODPROBE: content}
    changed = {path: draft.own(path, text, boot=True) for path, text in files.items()}
    return OptionsFile(
        content=content if changed[paths.MODPROBE] else snapshot.file(paths.MODPROBE),
        changes=changed[paths.MODPROBE],
        is_foreign=is_foreign and not ownership.is_as_wanted(snapshot, paths.MODPROBE, content),
    )
