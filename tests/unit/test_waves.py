import pytest

from rocmfleet.fleet.rollout import waves
from rocmfleet.fleet.rollout.waves import Outcome
from rocmfleet.problems import InputError


def roll(groups, outcomes, sizes="1,25%,100%", budget=0):
    """Hosts are named by their group's letter and their position."""
    group_of = {f"{group}{index}": group for index, group in enumerate(groups)}
    schedule, order = waves.Schedule(group_of, waves.sizes(sizes, len(groups)), budget, list(group_of)), []
    while hosts := schedule.next_wave()[1]:
        order.append(" ".join(hosts))
        for host in hosts:
            schedule.record(host, outcomes.get(host, Outcome.PROVEN))
    return order, schedule


def test_a_canary_for_each_group_and_then_growing_waves():
    assert roll("aabbaaab", {})[0] == ["a0 b2", "a1", "b3 a4", "a5 a6 b7"]


def test_a_spent_budget_leaves_later_hosts_untouched():
    order, schedule = roll("aabb", {"b2": Outcome.FAILED})
    assert (order, schedule.waiting) == (["a0 b2"], ["a1", "b3"])


def test_one_budget_covers_all_waves():
    assert len(roll("a" * 11, {f"a{n}": Outcome.FAILED for n in range(1, 11)}, "1", budget=2)[0]) == 4


def test_a_failed_canary_stops_its_group_whatever_the_budget():
    order, schedule = roll("aabb", {"b2": Outcome.FAILED}, budget=9)
    assert (order, schedule.why_left("b3")) == (["a0 b2", "a1"], "its canary b2 failed")


def test_a_canary_that_proves_nothing_is_replaced_or_its_group_waits():
    assert roll("aaaa", {"a0": Outcome.BUSY, "a1": Outcome.NO_PROOF})[0] == ["a0", "a1", "a2", "a3"]
    assert roll("aaa", {"a0": Outcome.ON_HOLD})[0] == ["a0"]


@pytest.mark.parametrize("text", ["0", "1,,2", "120%", "-1", "half"])
def test_bad_waves(text):
    with pytest.raises(InputError, match="--waves"):
        waves.sizes(text, 10)
