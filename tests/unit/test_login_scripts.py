"""Which lines of a login script can be taken over, held against the real bash and dash."""

import random
import shlex
import subprocess

import pytest

from rocmfleet.host.mechanisms.adoption import find_dependents
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import variables
from rocmfleet.plan.model.calls import question
from rocmfleet.plan.model.snapshot import Snapshot
from tests.support import login_scripts, planning


def with_scripts(scripts):
    return planning.host(login_scripts=planning.foreign(scripts))


def taken_over(scripts):
    answers = {question(find_dependents): planning.ANSWERS["find_dependents"]}
    draft = Draft(Snapshot(with_scripts(scripts), answers))
    return [line for line in variables.with_obstacles(draft, None, ()) if not line.obstacle]


def environments(folder, scripts):
    """What sourcing the scripts in order leaves, for each shell and user."""
    for number, text in enumerate(scripts):
        (folder / f"{number:04}.sh").write_bytes(text.encode())
    login = f'for script in {folder}/0*.sh; do . "$script"; done; env -0'
    runs = (
        subprocess.run(
            [shell, "-c", login], env={"USER": user, "HOME": "/" + user}, capture_output=True, check=True
        )
        for shell in ("bash", "dash")
        for user in ("student1", "admin")
    )
    return [set(run.stdout.split(b"\0")) for run in runs]


@pytest.mark.parametrize("seed", range(8))
def test_moving_the_plain_lines_to_the_end_changes_no_environment(tmp_path, seed):
    chance = random.Random(seed)
    scripts = {
        f"/etc/profile.d/{group:02}{part}.sh": login_scripts.script(chance, f"HSA_T{group:02}", "/dev/null")
        for group in range(100)
        for part in "ab"
    }
    before, moved = environments(tmp_path, scripts.values()), taken_over(scripts)
    edited = {path: text.split("\n") for path, text in scripts.items()}
    for line in moved:
        edited[line.path][line.number - 1] = ": # retired"
    ours = "".join(f"export {line.name}={shlex.quote(line.value)}\n" for line in moved)

    assert environments(tmp_path, [*map("\n".join, edited.values()), ours]) == before
    assert len(moved) > 30


@pytest.mark.parametrize("seed", range(4))
def test_a_saved_outline_gives_the_same_lines(seed):
    chance = random.Random(seed)
    scripts = {
        f"/etc/profile.d/{n}.sh": login_scripts.script(chance, f"HSA_T{n // 2:02}", "/x") for n in range(200)
    }
    snapshot = Snapshot(with_scripts(scripts))

    assert taken_over({path: variables.outline(snapshot, path) for path in scripts}) == taken_over(scripts)


@pytest.mark.parametrize(
    "before",
    [
        "if true; then echo done; fi",
        "case $- in *i*) x=1;; (a|b) :;; esac",
        "greet() { echo \"it's $(date +%H) o'clock\"; }",
        "cat <<END >/dev/null\nif it's\nEND",
        "n=$((1 + (2 * 3))) # it's",
        'PS1="${debian_chroot:+($debian_chroot)}\\u"',
    ],
)
def test_ordinary_shell_before_a_plain_line_is_no_obstacle(before):
    assert [line.name for line in taken_over({"/etc/profile.d/a.sh": before + "\nexport HSA_A=1\n"})] == [
        "HSA_A"
    ]


@pytest.mark.parametrize(
    "after",
    ["if true; then", "echo 'open", "cat <<END", "fi", pytest.param("echo " + "$(" * 5000, id="deep")],
)
def test_a_script_that_cannot_be_followed_is_left_alone(after):
    assert not taken_over({"/etc/profile.d/a.sh": f"export HSA_A=1\n{after}\n"})


@pytest.mark.parametrize(
    "after", ['. "$HOME/.course"', "export ARCH=$(rocminfo | grep gfx)", 'eval "$SETUP"']
)
def test_a_later_line_that_runs_unknown_code_keeps_a_line_in_place(after):
    assert not taken_over({"/etc/profile.d/a.sh": f"export HSA_A=1\n{after}\n"})
