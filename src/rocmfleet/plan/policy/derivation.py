"""From a profile and a host to what that host should be."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rocmfleet.fixes.fix import Fix, Setting, options_of, settings_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN, Gpu
from rocmfleet.host import paths
from rocmfleet.host.mechanisms.runtime import fits_rocm
from rocmfleet.plan import self_contained
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import repositories
from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.desired import Desired, Module, Runtime
from rocmfleet.plan.policy import devices, overrides, tuning
from rocmfleet.plan.policy.applicability import Applicability, HostTraits
from rocmfleet.profile.model import Profile, digest
from rocmfleet.profile.values import OVERRIDE, OVERRIDE_NAME

PAGES_PER_GIB = 262144


def own_settings(profile: Profile) -> list[Setting]:
    settings = [*settings_of(profile.env, profile.module_options, profile.kernel_args)]
    if profile.recipe:
        settings.append(Setting("runtime", "runtime", profile.recipe))
    return settings


def disagreements(contributed: Iterable[tuple[Fix, Setting]], own: Sequence[Setting]) -> list[str]:
    """Between two fixes, over a setting that the profile does not decide itself."""
    first: dict[str, tuple[Fix, Setting]] = {}
    messages = []
    for fix, setting in contributed:
        other, theirs = first.setdefault(setting.name, (fix, setting))
        if theirs != setting and all(decided.name != setting.name for decided in own):
            messages.append(f"The fixes {other.name} ({theirs}) and {fix.name} ({setting}) disagree.")
    return messages


def gpu_description(gpu: Gpu) -> str:
    if gpu.gfx == UNKNOWN:
        return f"a GPU with device id {gpu.device:04x} at {gpu.pci}, whose driver is not up"
    return str(gpu) if gpu.for_compute else f"{gpu}, held by {gpu.driver}"


def check_hardware(draft: Draft, profile: Profile, gpus: Sequence[Gpu]) -> None:
    """Refuse a host that has none of the GPUs that the profile is for."""
    if not profile.gpu or any(targets.is_for(profile.gpu, gpu.gfx) for gpu in gpus):
        return
    present = ", ".join(map(gpu_description, draft.snapshot.gpus))
    hint = "Correct `gpu`, or give the host another profile."
    if draft.snapshot.is_on_trial:
        hint = "This is a trial boot, which may be the cause. Run again when it is over."
    draft.refuse(
        f"The profile {profile.name} is for {' or '.join(profile.gpu)}, "
        f"and the host has {present or 'no AMD GPU'}.",
        hint,
    )


def coming_rocm(draft: Draft, profile: Profile) -> str:
    """The release that the host will have once the plan is carried out."""
    installed, wanted = draft.snapshot.rocm_version, profile.rocm
    if not wanted or (installed and wanted.accepts(installed) and wanted.source != "amd"):
        return installed
    if wanted.source == "existing":
        draft.refuse(
            f"The profile asks for ROCm {wanted.version}, and the host has {installed or 'none'}.",
            "Correct `rocm.version`, or let `source: amd` install it.",
        )
    return wanted.version


def visible_gpus(
    draft: Draft, profile: Profile, fixes: Sequence[Fix], gpus: list[Gpu]
) -> tuple[list[Gpu], dict[str, str]]:
    discrete = [gpu for gpu in gpus if not targets.is_integrated(gpu.gfx)]
    if profile.devices:
        chosen = devices.select(draft, gpus, profile.devices)
    elif devices.MASK in profile.env or devices.HIP_MASK in profile.env:
        return devices.visible(gpus, profile.env) or gpus, {}
    elif any(fix.derived == "hide-igpu" for fix in fixes) and 0 < len(discrete) < len(gpus):
        chosen = discrete
    else:
        return gpus, {}
    return chosen or gpus, devices.mask(draft, gpus, chosen)


def override_settings(
    applicability: Applicability, profile: Profile, fixes: Sequence[Fix]
) -> list[tuple[Fix, Setting]]:
    host, installed = applicability.host, applicability.draft.snapshot.rocm
    # Libraries that we are about to install cannot count, or a second run would decide otherwise.
    settled = not profile.rocm or profile.rocm.source == "existing"
    libraries = installed.blas_targets if installed and settled else frozenset()
    wanted: dict[Gpu, tuple[Fix, str]] = {}
    for fix in fixes:
        if fix.derived == "safe-override":
            posing = {gpu: overrides.safe_substitute(gpu, host.rocm, libraries) for gpu in host.gpus}
            if host.in_scope(fix.applies) and not any(posing.values()):
                applicability.without_effect(
                    f"The fix {fix.name}", "This ROCm has kernels for the real GPU, so nothing is set."
                )
        elif fix.derived == "rdna2-override":
            posing = dict.fromkeys(host.in_scope(replace(fix.applies, rocm="")) or host.gpus, "gfx1030")
        else:
            continue
        for gpu, target in posing.items():
            if target and wanted.setdefault(gpu, (fix, target))[1] != target:
                applicability.draft.refuse(
                    f"The fixes {wanted[gpu][0].name} and {fix.name} disagree about {OVERRIDE}.", "Keep one."
                )
    if wanted and any(map(OVERRIDE_NAME.fullmatch, profile.env)):
        applicability.draft.note(
            f"The profile's own {OVERRIDE} overrides that of the fix {next(iter(wanted.values()))[0].name}."
        )
        return []
    chosen = overrides.variables(
        applicability.draft, {gpu: target for gpu, (_, target) in wanted.items()}, host.gpus, host.rocm
    )
    return [(next(iter(wanted.values()))[0], Setting("env", name, value)) for name, value in chosen.items()]


def contributions(
    applicability: Applicability, profile: Profile, fixes: Sequence[Fix], amd_driver: bool
) -> list[tuple[Fix, Setting]]:
    draft, host = applicability.draft, applicability.host
    given = [(fix, setting) for fix in fixes for setting in fix.settings]
    given += override_settings(applicability, profile, fixes)
    env = {setting.name: setting.value for _, setting in given} | dict(profile.env)
    for fix in fixes:
        if fix.derived == "unified-memory":
            pages = draft.snapshot.memory_gib * PAGES_PER_GIB * 3 // 4
            given.append(
                (fix, Setting("option", f"{'amdttm' if amd_driver else 'ttm'}.pages_limit", str(pages)))
            )
        elif fix.derived == "tuning" and (tuned := host.in_scope(fix.applies)):
            effective = {gpu: overrides.effective_target(gpu, env, host.rocm) for gpu in tuned}
            given += [
                (fix, Setting("env", *pair))
                for pair in tuning.rocforge(draft, effective, profile.tuning).items()
            ]
    return given


def combine(draft: Draft, given: list[tuple[Fix, Setting]], own: list[Setting]) -> list[Setting]:
    for message in disagreements(given, own):
        draft.refuse(message, "Keep one, or give the value in the profile.")
    mine = {setting.name: setting for setting in own}
    for fix, setting in given:
        if mine.get(setting.name, setting) != setting:
            draft.note(f"The profile's {mine[setting.name]} overrides {setting} from the fix {fix.name}.")
    return [*dict.fromkeys(setting for _, setting in given if setting.name not in mine), *own]


def judged_settings(
    draft: Draft, profile: Profile, catalogue: Mapping[str, Fix], visible: list[Gpu], rocm: str
) -> list[Setting]:
    """The profile's own settings and those of its fixes, each held against this host."""
    snapshot, fixes = draft.snapshot, [catalogue[name] for name in profile.fixes]
    present = "amdgpu-dkms" if snapshot.had_amd_driver else "in-tree"
    source = profile.driver.source if profile.driver else present
    kernel = snapshot.next_version or snapshot.running
    host = HostTraits(visible, rocm, kernel, "in-tree" if source == "in-tree" else "dkms")
    applicability, own = Applicability(draft, host, catalogue, profile.accept_risk), own_settings(profile)
    for fix in fixes:
        if fix.derived != "hide-igpu":
            applicability.fix(fix)
        elif len({targets.is_integrated(gpu.gfx) for gpu in snapshot.gpus}) < 2:
            applicability.without_effect(f"The fix {fix.name}", fix.elsewhere.get("why", ""))
    for setting in own:
        applicability.setting(setting, profile.env)
    return combine(draft, contributions(applicability, profile, fixes, source == "amdgpu-dkms"), own)


def runtime_for(draft: Draft, profile: Profile, recipe: str, rocm: str) -> Runtime | None:
    snapshot = draft.snapshot
    sha256 = profile.archive.sha256 if profile.archive else ""
    if recipe and not sha256:
        build = draft.ask_artifacts(Artifacts.build, recipe, snapshot.platform)
        if build is None:
            return None
        sha256 = build.sha256
        if rocm and not fits_rocm(build.rocm, rocm):
            draft.refuse(
                f"The runtime {recipe} is for ROCm {build.rocm}, and the host has {rocm}.",
                "Write a recipe for this release.",
            )
        elif not sha256:
            draft.refuse(
                f"The runtime {recipe} has not been built for {snapshot.platform}.",
                f"Run `rocmfleet build {recipe} --on HOST`.",
            )
    if not sha256:
        return None
    for generation in snapshot.state["generations"].values():
        if generation["desired"].get("runtime", {}).get("sha256") == sha256:
            return Desired.from_data(generation["desired"]).runtime
    listing = draft.ask_artifacts(Artifacts.listing, sha256)
    return Runtime(sha256[:16], sha256, listing.folders, listing.is_sdk) if listing else None


def module_for(profile: Profile) -> Module | None:
    driver = profile.driver
    if not driver:
        return None
    name = digest([driver.archive.sha256, driver.directory, driver.patches])[:12] if driver.archive else ""
    return Module(driver.source, name, driver.version, driver.mirror, driver.key)


def derive(draft: Draft, profile: Profile, catalogue: Mapping[str, Fix]) -> Desired:
    """Work out what a profile makes of this host, with its fixes, overrides and device mask."""
    snapshot, fixes = draft.snapshot, [catalogue[name] for name in profile.fixes]
    gpus = [gpu for gpu in snapshot.gpus if gpu.for_compute]
    check_hardware(draft, profile, gpus)
    rocm = coming_rocm(draft, profile)
    if draft.blocked:
        return Desired()
    visible, mask = visible_gpus(draft, profile, fixes, gpus)
    settings = judged_settings(draft, profile, catalogue, visible, rocm)
    env = {setting.name: setting.value for setting in settings if setting.kind == "env"} | mask
    runtime = runtime_for(
        draft, profile, next((setting.value for setting in settings if setting.kind == "runtime"), ""), rocm
    )
    if runtime and runtime.is_sdk:
        env.setdefault("ROCM_PATH", paths.RUNTIME)
    # AMD's programs find their libraries by RUNPATH, which ld.so.conf cannot beat.
    amd_layout = (profile.rocm and profile.rocm.source == "amd") or (
        snapshot.rocm and snapshot.rocm.prefix != "/usr"
    )
    effective = [overrides.effective_target(gpu, env, rocm) for gpu in visible]
    return Desired(
        module_options=options_of(settings),
        kernel_args=[setting.value for setting in settings if setting.kind == "argument"],
        env=env,
        prepend=dict(profile.prepend),
        library_path=runtime.library_path if runtime and amd_layout else [],
        services=list(profile.services),
        users=sorted(profile.users),
        adopt=sorted(profile.adopt),
        unblacklist=any(fix.derived == "unblacklist" for fix in fixes),
        onnx=tuning.onnx(draft, profile.onnx_mode, visible, rocm) if profile.onnx_mode else {},
        pythons=sorted(profile.pythons),
        runtime=runtime,
        rocm=repositories.packages_for(profile.rocm, snapshot, effective),
        driver=module_for(profile),
        others=self_contained.derive(profile),
    )
