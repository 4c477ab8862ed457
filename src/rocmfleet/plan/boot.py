"""The mechanisms for module options and kernel arguments."""

from rocmfleet.host import parameters, paths
from rocmfleet.plan import images, render
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.problems import suggest


def validate(draft: Draft, desired: Desired) -> None:
    """Against every kernel, as any can be booted; only the next one has to know each name."""
    upcoming = draft.snapshot.next_kernel
    for kernel in draft.snapshot.kernels:
        is_next = upcoming is not None and kernel == upcoming.version
        for name, value in desired.parameters.items():
            module, _, parameter = name.partition(".")
            described = draft.ask(f"modinfo {kernel} {module}")
            known = parameters.types(described or "")
            if parameter in known:
                if expected := parameters.objection(known[parameter], value):
                    draft.refuse(
                        f"{name}={value} would stop {module} from loading on {kernel}: it takes {expected}.",
                        "Correct the value.",
                    )
            elif is_next and described:
                draft.refuse(
                    f"The {module} of {kernel}, which boots next, has no parameter `{parameter}`.",
                    suggest(parameter, known),
                )
            elif is_next and described is not None:
                draft.refuse(f"{kernel}, which boots next, has no module `{module}`.", "Check its name.")


def plan_options(draft: Draft, desired: Desired, *, new_driver: bool) -> None:
    snapshot = draft.snapshot
    if desired.module_options and not snapshot.kernels:
        draft.refuse_step(
            "Module options were left out: /boot has no kernel to check them against.",
            "They need Debian's or Fedora's layout of /boot.",
        )
        return
    if new_driver and desired.module_options:
        check = step(
            "parameters.require_parsable", kernels=list(snapshot.kernels), options=desired.module_options
        )
        draft.changes.append(Change("module options", "", step=check))
    # Dracut fails over a listed file that is missing, so its drop-in comes last and goes first.
    files = [
        (paths.MODPROBE, render.modprobe(desired)),
        (paths.DRACUT, render.dracut(desired) if images.uses_dracut(snapshot) else None),
    ]
    for path, content in files if desired.module_options else reversed(files):
        draft.own(path, content, boot=True)


def plan_arguments(draft: Draft, desired: Desired) -> bool:
    """Say whether the host can take them."""
    snapshot, wanted = draft.snapshot, desired.kernel_args
    if snapshot.has("grubby") and not snapshot["grub-menu"]:
        added = snapshot.state["kernel_args"]
        entries = (draft.ask("grubby") or "").splitlines() if wanted else []
        missing = [
            one for one in wanted if one not in added or any(one not in entry.split() for entry in entries)
        ]
        diff = "".join(
            [*(f"-{one}\n" for one in added if one not in wanted), *(f"+{one}\n" for one in missing)]
        )
        if diff:
            draft.changes.append(
                Change(
                    "kernel arguments", "update", diff, step("grub.set_arguments", wanted=wanted), boot=True
                )
            )
        return True
    if not snapshot.has("update-grub") and wanted:
        draft.refuse_step(
            f"{' '.join(wanted)} was left out: the host has neither update-grub nor grubby.",
            "Add it in the host's own boot loader.",
        )
        return False
    draft.own(paths.GRUB, render.grub(desired), "update-grub", boot=True)
    in_menu = snapshot["grub-menu"].split()
    draft.follow_up(
        "update-grub", stale=bool(in_menu) and any(one not in in_menu for one in wanted), boot=True
    )
    return True
