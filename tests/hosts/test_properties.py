"""Properties, read back by the host's own tools."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rocmfleet.plan.mechanisms import environment_files, modprobe
from rocmfleet.plan.model.desired import Desired
from rocmfleet.profile.values import variable_problem
from tests.hosts.test_interruptions import PREPARE
from tests.support import archives
from tests.support.fleet import fingerprint

on_one_host = settings(suppress_health_check=list(HealthCheck), max_examples=25)
values = st.text(st.sampled_from(" \"'`$#%\\=;!*~(){}&|<>") | st.characters(codec="utf-8"), max_size=12)
accepted = st.lists(values, min_size=1, max_size=30).map(
    lambda found: {f"V{n}": value for n, value in enumerate(found) if not variable_problem(f"V{n}", value)}
)
words = st.from_regex(r"[a-z][a-z0-9_]{0,8}", fullmatch=True)


@on_one_host
@given(
    env=accepted,
    options=st.dictionaries(words, st.from_regex(r"[A-Za-z0-9_.,:/;+-]{1,12}", fullmatch=True), min_size=1),
)
def test_what_is_rendered_reads_back_exactly(host, env, options):
    desired = Desired(env=env, module_options={"amdgpu": options})
    host.path("/etc/environment").write_text(environment_files.pam(env) or "")
    host.path("/run/x.sh").write_text(environment_files.shell(desired) or "")
    host.path("/run/x.conf").write_text(modprobe.render(desired))

    for reader in (". /run/x.sh; env -0", "su - student1 -c 'env -0'"):
        found = dict(entry.partition("=")[::2] for entry in host.run(reader).split("\0"))
        assert {name: found.get(name) for name in env} == env
    read = host.run("modprobe -C /run/x.conf -c | grep '^options amdgpu'")
    assert dict(line.split()[2].split("=") for line in read.splitlines()) == options


profiles = st.fixed_dictionaries(
    {"gpu": st.just("rdna2")},
    optional={
        "env": accepted,
        "fixes": st.lists(
            st.sampled_from(["gfx-override", "no-svm", "vm-defaults", "remove-blacklist"]), unique=True
        ),
        "users": st.lists(st.sampled_from(["student1", "admin"]), unique=True),
        "services": st.lists(st.sampled_from(["ollama", "jupyter@lab"]), unique=True),
        "adopt": st.lists(st.sampled_from(["/etc/environment", "/etc/modprobe.d/hand.conf"]), unique=True),
        "onnx": st.just({"mode": "auto"}),
        "runtime": st.sampled_from([1, 2]),
    },
)


def test_any_sequence_of_profiles_and_then_remove_restores_the_host(fleet, host):
    host.run(
        PREPARE
        + "printf 'HSA_XNACK=1\\r\\nA=\\377' >> /etc/environment; echo 'blacklist amdgpu' > /etc/modprobe.d/b.conf"
    )
    found = fingerprint(host)

    @settings(on_one_host, max_examples=6)
    @given(st.lists(profiles, min_size=2, max_size=3))
    def holds(sequence):
        for profile in sequence:
            runtime = archives.runtime(fleet, profile["runtime"]) if "runtime" in profile else ""
            lines = (
                f"{key}: {json.dumps(value, ensure_ascii=False)}\n"
                for key, value in profile.items()
                if key != "runtime"
            )
            fleet.write("profiles/lab.yaml", ("".join(lines) + runtime).encode())
            fleet.apply()
        fleet.run("remove", "-y")
        assert fingerprint(host) == found

    holds()
