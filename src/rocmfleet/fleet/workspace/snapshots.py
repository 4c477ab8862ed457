"""Snapshots saved to a folder, so that a profile can be reviewed with no host switched on."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import dirname
from typing import Any
from urllib.parse import quote

from rocmfleet.fleet.workspace import snapshot_migration
from rocmfleet.host import paths
from rocmfleet.host.errors import HostError, RefusedError, UnreachableError
from rocmfleet.host.mechanisms import adoption, driver, fallback, initramfs, modprobe, trial
from rocmfleet.host.probe import lease
from rocmfleet.host.probe.hardware import GPU_MODULES
from rocmfleet.host.probe.records import Facts
from rocmfleet.host.system import files, occupancy, package_locks
from rocmfleet.plan import planner, self_contained
from rocmfleet.plan.handmade import redaction
from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.calls import Question, question
from rocmfleet.plan.model.goals import Goal
from rocmfleet.plan.model.results import Finding, Level
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.settling import settle
from rocmfleet.report.saving import replace_file

FORMAT = 2
ABOUT_THE_MOMENT = (question(occupancy.gpu_users), question(lease.holder), question(package_locks.holder))


def path_of(folder: Path, host: str) -> Path:
    return folder / f"{quote(host, safe='@')}.json"


def likely_questions(snapshot: Snapshot) -> list[Question[Any]]:
    """What a changed profile is likely to ask, and the snapshot cannot answer yet."""
    likely: list[Question[Any]] = [
        question(files.free_bytes, "/boot"),
        question(files.free_bytes, paths.RUNTIMES),
        question(driver.unenrolled_certificate),
        question(adoption.find_dependents),
    ]
    noted = {held["signature"] for held in snapshot.state["images"].values()}
    for kernel in snapshot.kernels.values():
        likely += [question(modprobe.module_info, kernel.version, module) for module in GPU_MODULES]
        if kernel.generator and kernel.image_stamp and kernel.image_stamp["signature"] not in noted:
            likely.append(question(initramfs.read_image, kernel.version))
    if snapshot.boot_loader.may_count_tries(snapshot.facts):
        likely.append(question(trial.support, snapshot.facts["boot_loader"]))
        likely.append(
            question(files.free_bytes, dirname(snapshot.boot_loader.fallback_folder(snapshot.facts)))
        )
    if snapshot.fallback:
        likely.append(question(fallback.condition))
    for mechanism in self_contained.MECHANISMS.values():
        likely += mechanism.likely_questions(snapshot)
    return [asked for asked in dict.fromkeys(likely) if asked not in snapshot.answers]


def save(folder: Path, host: str, snapshot: Snapshot) -> None:
    """Snapshots get shared and committed, so what is private in other people's files is left out."""
    public, path = redaction.for_saving(snapshot), path_of(folder, host)
    answers = [
        {**asked.as_record(), "answer": answer}
        for asked, answer in public.answers.items()
        if asked.is_for_host and asked not in ABOUT_THE_MOMENT
    ]
    saved = {"format": FORMAT, "facts": public.facts, "answers": answers}
    try:
        replace_file(path, json.dumps(saved, indent=1) + "\n")
    except OSError as error:
        raise HostError(f"{path} was not written: {error.strerror}.", "Fix that, then run again.") from None


def load(folder: Path, host: str) -> Snapshot:
    path, hint = path_of(folder, host), f"Run `rocmfleet status --save {folder}` while the host is on."
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise RefusedError(
                f"{path} was saved by a newer release: it has format {saved['format']}, "
                f"and this release reads format {FORMAT}.",
                "Upgrade rocmfleet on this machine.",
            )
        if saved["format"] == 1:
            return snapshot_migration.from_format_1(saved["facts"])
        snapshot_migration.add_later_facts(saved["facts"])
        if saved["format"] == FORMAT and saved["facts"].keys() >= Facts.__required_keys__:
            return Snapshot(
                saved["facts"], {Question.from_record(entry): entry["answer"] for entry in saved["answers"]}
            )
    except FileNotFoundError:
        raise UnreachableError(f"There is no {path}.", hint) from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise HostError(f"{path} is not a snapshot that this release can read.", hint)


def plan_offline(goal: Goal, snapshot: Snapshot, artifacts: Artifacts) -> Plan:
    """Plan from a saved snapshot, with a warning if a host would have had more to say."""
    at_rest = snapshot.with_answers({question(package_locks.holder): ""})
    plan = settle(partial(planner.plan, goal), at_rest, artifacts, None)
    if not plan.questions or plan.blocked:
        return plan
    topics = dict.fromkeys(asked.function.rpartition(".")[2].replace("_", " ") for asked in plan.questions)
    message = f"The snapshot cannot tell everything ({', '.join(topics)}), so this plan may lack something."
    return replace(plan, findings=(*plan.findings, Finding(Level.WARNING, message)))
