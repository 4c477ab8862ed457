"""The order of a roll-out, and the moments that a seeded simulation only rarely hits."""

import random

import pytest

from rocmfleet.rollout.targets import Target
from rocmfleet.rollout.views import rejection_of
from tests.support.simulated_hosts import Profile, Workstation
from tests.support.simulated_runs import Run, World


def world_of(hardware, harm=""):
    """Hosts are named by their hardware's letter and their position."""
    harms = {"1": (harm, None)}
    hosts = [
        Workstation(f"{kind}{number}", kind, Profile("1"), harms) for number, kind in enumerate(hardware)
    ]
    return World(hosts, random.Random(0))


def waves_of(world, **options):
    return [" ".join(wave.hosts) for wave in world.play(Run(world, {}, **options)).waves]


def until_changed(steps, host):
    while not host.variable:
        next(steps)


def test_one_canary_then_more_and_then_growing_waves():
    assert waves_of(world_of("aabbaacd")) == ["a0", "b2 c6", "d7", "a1", "b3 a4", "a5"]


def test_canaries_go_singly_if_waves_do():
    assert waves_of(world_of("abc"), sizes="1") == ["a0", "b1", "c2"]


def test_a_host_with_a_fault_in_its_log_is_not_even_examined_first():
    world = world_of("aa")
    world.hosts["a0"].log.append("amdgpu: ring gfx timeout")
    assert waves_of(world) == ["a1", "a0"]


def test_after_two_sick_hosts_the_rest_are_examined_at_once():
    world = world_of("aaaaa")
    for name in ("a0", "a1", "a2", "a3"):
        world.hosts[name].old_trouble = "fails"
    assert waves_of(world)[:4] == ["a0", "a1", "a2 a3 a4", "a4"]


@pytest.mark.parametrize(("budget", "changed"), [(0, 2), (2, 4)])
def test_one_budget_covers_all_waves(budget, changed):
    world = world_of("a" * 8)
    for host in list(world.hosts.values())[1:]:
        host.harms = {"1": ("fails", None)}
    assert len(waves_of(world, sizes="1", budget=budget)) == changed


def test_a_failed_canary_holds_its_group_whatever_the_budget():
    assert waves_of(world_of("aabb", "fails"), budget=9) == ["a0", "b2"]


def test_a_canary_is_on_record_before_it_is_changed():
    world, memory = world_of("aa", "fails"), {}
    canary, other = world.hosts.values()
    killed = Run(world, memory)
    until_changed(killed.steps(), canary)
    killed.is_alive = canary.is_on = False

    assert not world.play(Run(world, memory)).waves and not other.variable


def test_a_slow_survey_does_not_overwrite_what_another_run_has_noted_since():
    world, memory = world_of("aa", "fails"), {}
    canary, other = world.hosts.values()
    slow = Run(world, memory).steps()
    next(slow)  # It has looked at the hosts, and not yet noted what it saw.
    world.play(Run(world, memory))
    canary.is_on = False

    list(slow)

    assert not other.state["serial"]


def test_what_a_host_failed_with_is_remembered_while_it_waits_for_another_change():
    world, memory = world_of("aa", "fails"), {}
    canary, other = world.hosts.values()
    world.play(Run(world, memory))
    canary.profile, canary.work = Profile("2"), "job"
    world.play(Run(world, memory))
    canary.is_on = False

    assert not world.play(Run(world, memory)).waves and not other.variable


def test_a_change_that_has_failed_alone_is_no_longer_put_down_to_the_kernel():
    target = Target("profile", "key", "group", "hardware", "subject", frozenset(), frozenset())
    with_kernel, alone = {"profile": "profile", "message": "with it"}, {"message": "alone"}
    bad = {"generation": 1, "rejection": with_kernel}
    assert rejection_of({"current": 0, "rejected": {}}, target, bad, gpus_up=True) == with_kernel
    assert rejection_of({"current": 0, "rejected": {"key": alone}}, target, bad, gpus_up=True) == alone
