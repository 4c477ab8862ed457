"""Opening a host's state: that of the first release, a damaged one, and that of a newer release."""

import json

import pytest

from rocmfleet.host import paths, server
from rocmfleet.host.errors import RefusedError
from rocmfleet.host.store import generations, migration, state
from rocmfleet.plan import planner
from rocmfleet.plan.model.calls import parameters_of
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.goals import Remove
from rocmfleet.plan.model.results import Cause, Check, Result
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.rollout.verdicts import Verdict
from tests.support.fleet import ROOT
from tests.support.planning import host, stored

FIRST = (ROOT / "tests/stored/state-format-1.json").read_text()
ON_TRIAL = json.loads((ROOT / "tests/stored/trial-format-1.json").read_text())[paths.STATE]


def generation(**desired):
    return {"current": 1, "generations": {"1": {"parent": 0, "key": "", "desired": desired, "profile": {}}}}


def test_format_1_opens_whole():
    before, after = json.loads(FIRST), state.parse(FIRST)

    for key in (
        "serial",
        "current",
        "latest",
        "packages",
        "wheels",
        "made",
        "images",
        "granted",
    ):
        assert after[key] == before[key]
    assert [entry["what"] for entry in after["history"]] == [entry["what"] for entry in before["history"]]
    assert [f"{entry['user']}:{entry['group']}" for entry in after["joined"]] == before["joined"]
    for number, kept in before["generations"].items():
        assert after["generations"][number] == kept | {"last_proven": int(number), "commit": ""}
    for kept in after["generations"].values():
        assert Desired.from_data(kept["desired"]).data == kept["desired"]


@pytest.mark.parametrize(
    ("parts", "last_proven"),
    [
        ({"rollout": {}, "boot": {}}, "current"),
        ({"rollout": {}, "unfinished": ["/etc/environment"]}, "parent"),
        ({"rollout": {"profile": "digest", "faults": ["kernel log (reset)"], "back_to": 0}}, "as found"),
    ],
)
def test_where_a_host_of_format_1_would_go_back_to(parts, last_proven):
    old = json.loads(FIRST) | parts
    old["history"].append(old["history"][-1] | {"what": "apply lab"})
    numbers = {
        "current": old["current"],
        "parent": old["generations"][str(old["current"])]["parent"],
        "as found": 0,
    }
    assert generations.last_proven(state.parse(json.dumps(old))) == numbers[last_proven]


def test_an_old_fault_that_0_1_0_noted_is_still_old():
    reset = Check("kernel log", Result.FAILED, "1 x reset: GPU reset begin!", cause=Cause.RESET)
    assert not Verdict((reset,)).new_failures(["kernel log (reset)"])


def test_format_1_owns_the_files_of_its_generation_and_no_others():
    old = json.loads(FIRST) | generation(
        env={"A": "b"}, services=["ollama.service"], adopt=["/etc/profile.d/a.sh"]
    )

    migrated = state.parse(json.dumps(old | {"watched": []}))

    assert list(migrated["files"]) == [paths.SHELL, f"{paths.UNITS}/ollama.service.d/{paths.UNIT_DROP_IN}"]
    assert (migrated["variables"], migrated["watched"]) == ("A=\n", ["/etc/profile.d/a.sh"])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("it failed in a roll-out: x", "rollout"),
        ("its trial boot failed: x", "trial"),
        ("it was rolled back", "rollback"),
    ],
)
def test_a_rejection_of_format_1_gets_its_cause(message, cause):
    migrated = state.parse(json.dumps(json.loads(FIRST) | {"rejected": {"key": message}}))
    assert migrated["rejected"] == {"key": {"cause": cause, "message": message}}


def test_the_undo_steps_of_an_old_trial_can_still_be_called():
    """A host keeps them by name while its trial is open, so a rename needs a migration."""
    assert all(map(server.function_named, migration.UNDO_FUNCTIONS.values()))
    steps = state.parse(ON_TRIAL)["trial"]["undo"].values()
    assert len(steps) > 2
    for undo in steps:
        assert set(undo["arguments"]) <= set(parameters_of(server.function_named(undo["function"])))


@pytest.mark.parametrize(
    "part", [{"joined": [1]}, {"joined": ["x"]}, {"wheels": [1]}, {"rocm_link": {"a": 1}}]
)
def test_a_part_of_the_wrong_shape_is_damage(part):
    with pytest.raises(RefusedError, match="is damaged"):
        state.parse(stored(**part))


@pytest.mark.parametrize(
    "newer",
    [
        {"format": state.FORMAT + 1},
        generation(fan_curve=[1]),
        generation(driver={"source": "in-tree", "signed": True}),
        {"notes": {"fan_curve": {}}},
    ],
)
def test_what_a_newer_release_stored_is_called_that(newer):
    with pytest.raises(RefusedError, match="newer release"):
        planner.plan(Remove(), Snapshot(host("gfx1031", state=stored(**newer))))


@pytest.mark.parametrize(
    "notes", ["x", None, {"slot": {}}, {"slot": {"device": "", "original": 1, "ours": []}}]
)
def test_a_mechanisms_notes_of_the_wrong_shape_are_damage(notes):
    with pytest.raises(RefusedError, match="is damaged"):
        planner.plan(Remove(), Snapshot(host("gfx1031", state=stored(notes={"power_cap": notes}))))
