"""Giving new boot settings, or a new kernel, one try, with a way back that needs no help from outside.

The boot loader counts the try, and takes the fallback at any boot after it. `boot_unit` comes to the verdict.
"""

from __future__ import annotations

import os

from rocmfleet.host import paths, triggers
from rocmfleet.host.boot_unit import health
from rocmfleet.host.mechanisms import fallback, kernel_args
from rocmfleet.host.platforms.bootloader import DefaultBoot, TrialSupport
from rocmfleet.host.platforms.entries import words
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.reading import link
from rocmfleet.host.records import BadKernel, RebootPolicy, State, Trial
from rocmfleet.host.store import state as store
from rocmfleet.host.system import ancestry, files, owned_files, program
from rocmfleet.host.system.commands import attempt, limits

# A kernel that panics would otherwise wait for someone to press the button.
PANIC_ARGUMENT = "panic=10"
# Waking from hibernation goes through the boot loader, which counts it. The unit then runs again.
HIBERNATION_TARGETS = ("hibernate.target", "hybrid-sleep.target", "suspend-then-hibernate.target")
UNIT_LINKS = [
    f"{paths.UNITS}/{target}.wants/{os.path.basename(paths.TRIAL_UNIT)}"
    for target in ("sysinit.target", *HIBERNATION_TARGETS)
]
# No default dependencies, so that it also runs in a boot that ends in emergency mode.
UNIT_TEXT = """\
[Unit]
Description=Confirm new GPU boot settings, or fall back (removes itself)
DefaultDependencies=no
IgnoreOnIsolate=yes
RequiresMountsFor={mounts}
After=systemd-remount-fs.service {hibernation}
Conflicts=shutdown.target
Before=shutdown.target

[Service]
ExecStart={command}
"""


def support(loader: str) -> TrialSupport:
    """Whether the boot loader can count a try on this host."""
    return BOOT_LOADERS[loader].trial_support()


def default_boot(state: State) -> DefaultBoot:
    menu = menus.boot_menu()
    return BOOT_LOADERS[menu["boot_loader"]].default_boot(menu, boot.kernels(), state)


def booted_arguments() -> list[str]:
    """This boot's command line, less what the loader, a fallback entry or an earlier trial added."""
    menu = menus.boot_menu()
    configured = " ".join([menu["boot_menu"], *menu["boot_entries"].values()]).split()
    return [
        word
        for word in words(menu["cmdline"].partition(" " + paths.FALLBACK_ARG)[0])
        if not word.startswith(("BOOT_IMAGE=", "initrd=")) and (word != PANIC_ARGUMENT or word in configured)
    ]


def keep_this_boot(state: State, trial: Trial) -> None:
    """Make the running kernel, its image and its command line the fallback."""
    trial["kernel"], trial["arguments"] = boot.running_kernel(), booted_arguments()
    fallback.keep_files(state, trial, only_missing=False)
    trial["pins"], trial["hold_driver"] = {}, not health.has_driver()


def new_trial(state: State, loader: str) -> Trial:
    """Keep this boot as the way back, and note what it has that the next must have too."""
    folder = BOOT_LOADERS[loader].fallback_folder(menus.boot_menu())
    if os.path.lexists(folder) and folder not in state["made"]:
        raise owned_files.not_ours(folder)
    trial: Trial = {
        "loader": loader,
        "folder": folder,
        "counter": "",
        "default": "",
        "kernel": "",
        "arguments": [],
        "pins": {},
        "hold_driver": False,
        "good": state["current"],
        "undo": {},
        "rebuilds": False,
        "loaded": health.has_driver(),
        "gpus": health.gpu_count(),
        "port": ancestry.ssh_port(),
        "route": health.has_route(),
        "expected": {},
        "seconds": 0,
        "policy": {"is_manual": False, "unlocks_disks": False},
        "boot": "",
        "entry": "",
        "tries": "",
        "spared": 0,
        "why": "",
        "failed_in": "",
        "usual": "",
    }
    BOOT_LOADERS[loader].prepare(trial)
    keep_this_boot(state, trial)
    return trial


def install_program() -> list[str]:
    """Install what the boot unit runs, and answer with its command."""
    from rocmfleet.host.boot_unit import unit  # It imports this module.

    return program.install(paths.PROGRAM, unit.run)


def install_unit(state: State, trial: Trial) -> None:
    mounts = {"/boot", paths.STATE_DIR, os.path.dirname(trial["folder"]), os.path.dirname(trial["counter"])}
    text = UNIT_TEXT.format(
        mounts=" ".join(sorted(mounts - {""})),
        hibernation=" ".join(HIBERNATION_TARGETS),
        command=" ".join(install_program()),
    )
    owned_files.write(state, paths.TRIAL_UNIT, text)
    for path in UNIT_LINKS:
        owned_files.make_folder(state, os.path.dirname(path))
        files.point(path, paths.TRIAL_UNIT)
    # Only a hibernation before the next boot needs this, and without it that would merely fall back.
    attempt("systemctl", "daemon-reload", limit="slow")


def remove_unit(state: State) -> None:
    for path in UNIT_LINKS:
        if link(path) == paths.TRIAL_UNIT:
            files.discard(path)
    owned_files.write(state, paths.TRIAL_UNIT, None)
    files.discard_tree(paths.PROGRAM)


def wanted_arguments(state: State) -> list[str]:
    generation = state["generations"].get(str(state["current"]))
    return list(generation["desired"].get("kernel_args", ())) if generation else []


def reboot_on_panic(state: State, trial: Trial, *, is_wanted: bool) -> None:
    """Add the argument to the usual entries, or take it out. A loader's trigger is only noted."""
    loader = BOOT_LOADERS[trial["loader"]]
    if loader.trigger and is_wanted != os.path.exists(paths.TRIAL_PANIC):
        triggers.note(state, loader.trigger)
        line = loader.drop_in_line([PANIC_ARGUMENT]) + "\n"
        owned_files.write(state, paths.TRIAL_PANIC, line if is_wanted else None)
    elif loader.has_entry_files and is_wanted:
        kernel_args.add(state, [PANIC_ARGUMENT])
    elif loader.has_entry_files and PANIC_ARGUMENT not in wanted_arguments(state):
        kernel_args.drop(state, [PANIC_ARGUMENT])


def open_try(state: State, trial: Trial, kernel: str) -> None:
    """Record that the next boot is a try, of `kernel` or else of the loader's own choice."""
    menu, loader, default = menus.boot_menu(), BOOT_LOADERS[trial["loader"]], default_boot(state)
    named = [entry.id for entry in loader.own_entries(menu, boot.kernels()) if entry.kernel == kernel]
    if kernel and named:
        trial["entry"], trial["tries"] = named[0], kernel
    else:
        trial["entry"], trial["tries"] = default.entry if loader.names_the_try else "", default.kernel
    if state["bad_kernel"] and state["bad_kernel"]["version"] == default.kernel and not kernel:
        state["bad_kernel"] = None
    if trial["why"] or state["way_back"]:  # The files have been put back since its last try.
        trial["good"] = state["current"]
    trial["boot"], trial["spared"], trial["why"], trial["failed_in"] = boot.boot_id(), 0, "", ""
    state["trial"], state["way_back"] = trial, None
    store.save(state)


def grant_try(state: State, trial: Trial) -> None:
    """The try comes before the fallback's entry, and that before anything that could make a boot fail."""
    fallback.keep_files(state, trial, only_missing=True)
    BOOT_LOADERS[trial["loader"]].grant_try(trial)
    fallback.write_entry(state, trial)
    reboot_on_panic(state, trial, is_wanted=True)


def arm(
    state: State,
    loader: str,
    *,
    kernel: str,
    changing: list[str],
    expected: dict[str, str],
    new_driver: bool,
    rebuilds: bool,
    policy: RebootPolicy,
) -> None:
    """Give the next boot one try. It runs before any boot file changes.

    `kernel` is to be tried in place of the loader's own choice. The fallback pins the live values of the
    `changing` parameters. A fallback that is there already stays, since no boot has been confirmed since.
    """
    trial = state["trial"] or state["way_back"] or new_trial(state, loader)
    for name in changing if not trial["why"] or fallback.is_booted() else ():
        live = health.live_value(name)
        if live not in ("", "(null)") and " " not in live:
            trial["pins"].setdefault(name, live)
    trial["hold_driver"] |= new_driver
    trial["rebuilds"] |= rebuilds
    trial["expected"], trial["seconds"], trial["policy"] = expected, limits["trial"], policy
    open_try(state, trial, kernel)
    install_unit(state, trial)
    grant_try(state, trial)
    os.sync()


def note_bad_kernel(state: State, bad: BadKernel | None) -> None:
    state["bad_kernel"] = bad
    store.save(state)
