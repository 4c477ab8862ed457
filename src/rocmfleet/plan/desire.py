"""From a profile and a host to what that host should be."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rocmfleet.fixes.fix import Fix, Setting, options_of, settings_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN, Gpu
from rocmfleet.host import paths
from rocmfleet.plan import devices, overrides, repositories, tuning
from rocmfleet.plan.desired import Desired, Module, Runtime
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.judgement import Judge, Situation
from rocmfleet.profile.model import Profile, digest, release
from rocmfleet.profile.values import OVERRIDE, OVERRIDE_NAME

PAGES_PER_GIB = 262144


def own_settings(profile: Profile) -> list[Setting]:
    found = [*settings_of(profile.env, profile.module_options, profile.kernel_args)]
    return found + ([Setting("runtime", "runtime", profile.recipe)] if profile.recipe else [])


def disagreements(contributed: Iterable[tuple[Fix, Setting]], own: Sequence[Setting]) -> list[str]:
    """Between two fixes, over a setting that the profile does not decide itself."""
    first: dict[str, tuple[Fix, Setting]] = {}
    found = []
    for fix, setting in contributed:
        other, theirs = first.setdefault(setting.name, (fix, setting))
        if theirs != setting and all(one.name != setting.name for one in own):
            found.append(f"The fixes {other.name} ({theirs}) and {fix.name} ({setting}) disagree.")
    return found


def check_hardware(draft: Draft, profile: Profile, gpus: Sequence[Gpu]) -> None:
    if not profile.gpu or any(targets.matches(gpu.gfx, one) for gpu in gpus for one in profile.gpu):
        return
    found = [
        f"a GPU with device id {gpu.device:04x} at {gpu.pci}, whose driver is not up"
        if gpu.gfx == UNKNOWN
        else f"{gpu}{'' if gpu.for_compute else ', held by ' + gpu.driver}"
        for gpu in draft.snapshot.gpus
    ]
    draft.refuse(
        f"The profile {profile.name} is for {' or '.join(profile.gpu)}, "
        f"and the host has {', '.join(found) or 'no AMD GPU'}.",
        "Correct `gpu`, or give the host another profile.",
    )


def coming_rocm(draft: Draft, profile: Profile) -> str:
    """The release that the host will have once the plan is carried out."""
    found = draft.snapshot.rocm.version if draft.snapshot.rocm else ""
    wanted = profile.rocm
    if not wanted or (found and wanted.accepts(found) and wanted.source != "amd"):
        return found
    if wanted.source == "existing":
        draft.refuse(
            f"The profile asks for ROCm {wanted.version}, and the host has {found or 'none'}.",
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


def override_settings(judge: Judge, profile: Profile, fixes: Sequence[Fix]) -> list[tuple[Fix, Setting]]:
    host, found = judge.host, judge.draft.snapshot.rocm
    # Libraries that we are about to install cannot count, or a second run would decide otherwise.
    settled = found and (not profile.rocm or profile.rocm.source == "existing")
    libraries = found.blas_targets if found and settled else frozenset()
    wanted: dict[Gpu, tuple[Fix, str]] = {}
    for fix in fixes:
        if fix.derived == "safe-override":
            posing = {gpu: overrides.safe_substitute(gpu, host.rocm, libraries) for gpu in host.gpus}
            if host.in_scope(fix.applies) and not any(posing.values()):
                judge.without_effect(
                    f"The fix {fix.name}", "This ROCm has kernels for the real GPU, so nothing is set."
                )
        elif fix.derived == "rdna2-override":
            posing = dict.fromkeys(host.in_scope(replace(fix.applies, rocm="")) or host.gpus, "gfx1030")
        else:
            continue
        for gpu, target in posing.items():
            if target and wanted.setdefault(gpu, (fix, target))[1] != target:
                judge.draft.refuse(
                    f"The fixes {wanted[gpu][0].name} and {fix.name} disagree about {OVERRIDE}.", "Keep one."
                )
    if wanted and any(map(OVERRIDE_NAME.fullmatch, profile.env)):
        judge.draft.note(
            f"The profile's own {OVERRIDE} overrides that of the fix {next(iter(wanted.values()))[0].name}."
        )
        return []
    chosen = overrides.variables(
        judge.draft, {gpu: one[1] for gpu, one in wanted.items()}, host.gpus, host.rocm
    )
    return [(next(iter(wanted.values()))[0], Setting("env", name, value)) for name, value in chosen.items()]


def contributions(
    judge: Judge, profile: Profile, fixes: Sequence[Fix], amd_driver: bool
) -> list[tuple[Fix, Setting]]:
    draft, host = judge.draft, judge.host
    given = [(fix, setting) for fix in fixes for setting in fix.settings]
    given += override_settings(judge, profile, fixes)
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
    found = "amdgpu-dkms" if snapshot.had_amd_driver else "in-tree"
    source = profile.driver.source if profile.driver else found
    kernel = snapshot.next_kernel.version if snapshot.next_kernel else snapshot.running
    host = Situation(visible, rocm, kernel, "in-tree" if source == "in-tree" else "dkms")
    judge, own = Judge(draft, host, catalogue, profile.accept_risk), own_settings(profile)
    for fix in fixes:
        if fix.derived != "hide-igpu":
            judge.fix(fix)
        elif len({targets.is_integrated(gpu.gfx) for gpu in snapshot.gpus}) < 2:
            judge.without_effect(f"The fix {fix.name}", fix.elsewhere.get("why", ""))
    for setting in own:
        judge.setting(setting, profile.env)
    return combine(draft, contributions(judge, profile, fixes, source == "amdgpu-dkms"), own)


def runtime_for(draft: Draft, profile: Profile, recipe: str, rocm: str) -> Runtime | None:
    snapshot = draft.snapshot
    sha256 = profile.archive.sha256 if profile.archive else ""
    if recipe and not sha256:
        if (answer := draft.ask(f"build {recipe} {snapshot.platform}")) is None:
            return None
        build = json.loads(answer)
        sha256 = build["sha256"]
        if rocm and release(build["rocm"])[:2] != release(rocm)[:2]:
            draft.refuse(
                f"The runtime {recipe} is for ROCm {build['rocm']}, and the host has {rocm}.",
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
    listing = json.loads(draft.ask(f"archive {sha256}") or "{}")
    return Runtime(sha256[:16], sha256, listing["folders"], listing["is_sdk"]) if listing else None


def module_for(profile: Profile) -> Module | None:
    driver = profile.driver
    if not driver:
        return None
    name = digest([driver.archive.sha256, driver.directory, driver.patches])[:12] if driver.archive else ""
    return Module(driver.source, name, driver.version, driver.mirror, driver.key)


def desire(draft: Draft, profile: Profile, catalogue: Mapping[str, Fix]) -> Desired:
    snapshot, fixes = draft.snapshot, [catalogue[name] for name in profile.fixes]
    gpus = [gpu for gpu in snapshot.gpus if gpu.for_compute]
    check_hardware(draft, profile, gpus)
    rocm = coming_rocm(draft, profile)
    if draft.held:
        return Desired()
    visible, mask = visible_gpus(draft, profile, fixes, gpus)
    settings = judged_settings(draft, profile, catalogue, visible, rocm)
    env = {one.name: one.value for one in settings if one.kind == "env"} | mask
    runtime = runtime_for(
        draft, profile, next((one.value for one in settings if one.kind == "runtime"), ""), rocm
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
        kernel_args=[one.value for one in settings if one.kind == "argument"],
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
    )
