"""Reading boot menus, editing entry files, and judging a boot's network."""

import pytest
from hypothesis import given
from hypothesis import strategies as some

from rocmfleet.host.boot_unit import health
from rocmfleet.host.platforms import bls
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.store import state

OLD, NEW = "6.12.9", "6.12.10"
MENU = """\
   set default="${next_entry}"
   set default="%s"
menuentry 'Linux' --class debian $menuentry_id_option 'simple' {
\tlinux /boot/vmlinuz-6.12.10 root=A ro
}
submenu 'Advanced' $menuentry_id_option 'advanced' {
\tmenuentry 'Linux 6.12.10' $menuentry_id_option 'new' {
\t\tlinux /boot/vmlinuz-6.12.10 root=A ro
\tmenuentry 'Linux 6.12.9' $menuentry_id_option 'old' {
\t\tlinux /boot/vmlinuz-6.12.9 root=A ro
\tmenuentry 'Recovery' $menuentry_id_option 'old-recovery' {
\t\tlinux /boot/vmlinuz-6.12.9 root=A ro recovery nomodeset
}
\tmenuentry 'Memory test' {
\t\tlinux /boot/memtest86+x64.efi
menuentry 'Windows' $menuentry_id_option 'osprober-efi-1' {
}
menuentry 'Mint' $menuentry_id_option 'osprober-gnulinux-simple-2' {
\tlinux /boot/vmlinuz-6.12.9 root=B ro
}
"""


def entry(version, more="", root="A"):
    return f"title Linux {version}\nversion {version}\nlinux /vmlinuz-{version}\noptions root={root}\n{more}"


def default_boot(loader, menu="", environment="", entries=None):
    files = {f"/boot/loader/entries/{name}.conf": text for name, text in (entries or {}).items()}
    facts = {"cmdline": "root=A", "boot_menu": menu, "boot_environment": environment, "boot_entries": files}
    found = BOOT_LOADERS[loader].default_boot(facts, [OLD, NEW], state.empty())
    return found.other_system or found.kernel


@pytest.mark.parametrize(
    ("menu", "saved", "expected"),
    [
        ("", "", NEW),
        (MENU % 0, "saved_entry=advanced>old", NEW),
        (MENU % "1>1", "", OLD),
        (MENU % "Advanced>Linux 6.12.9", "", OLD),
        (MENU % "${saved_entry}", "saved_entry=advanced>old", OLD),
        (MENU % "${saved_entry}", "saved_entry=gone", NEW),
        (MENU % 0, "next_entry=advanced>old", OLD),
        (MENU % "1>2", "", "Recovery"),
        (MENU % 2, "", "Memory test"),
        (MENU % 3, "", "Windows"),
        (MENU % "${saved_entry}", "saved_entry=osprober-gnulinux-simple-2", "Mint"),
    ],
)
def test_what_grub_boots_next(menu, saved, expected):
    assert default_boot("grub", menu, saved) == expected


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ("", NEW),
        ("a-" + OLD, OLD),
        ("1", OLD),
        ("Linux " + OLD, OLD),
        ("2", "Linux 0-rescue-a"),
        ("3", "Windows"),
    ],
)
def test_what_grub_boots_next_from_entry_files(saved, expected):
    entries = {"a-" + version: entry(version) for version in ("0-rescue-a", OLD, NEW)}
    menu = "set default=\"${saved_entry}\"\nblscfg\nmenuentry 'Windows' {\n}"
    assert default_boot("grubby", menu, "saved_entry=" + saved, entries) == expected


@pytest.mark.parametrize(
    ("settings", "variables", "expected"),
    [
        ("", {}, NEW),
        ("default a-6.12.9*", {}, OLD),
        ("default a-6.12.9*", {"Default": "A-6.12.10.conf"}, NEW),
        ("default a-*", {"OneShot": "a-6.12.9.conf"}, OLD),
        ("default @saved", {"LastBooted": "auto-windows"}, "auto-windows"),
        ("default gone.conf", {}, NEW),
        ("default z.conf", {}, "Linux 7.1"),
    ],
)
def test_what_systemd_boot_boots_next(settings, variables, expected):
    entries = {f"a-{version}": entry(version, "sort-key debian\n") for version in (OLD, NEW)}
    entries |= {"a-6.13+0-3": entry("6.13", "sort-key debian\n", "B"), "z": entry("7.1", root="B")}
    chosen = "\n".join(
        f"LoaderEntry{key}={variables.get(key, '')}" for key in ("OneShot", "Default", "LastBooted")
    )
    assert default_boot("systemd-boot", settings, chosen, entries) == expected


WORDS = some.lists(
    some.sampled_from(["ro", "a=b", 'x="y z"', "$var", "--", "a=bc", "\\x2d"]), min_size=1, max_size=5
)


@given(some.lists(WORDS, max_size=2), some.sampled_from(["\n", "\r\n"]), some.booleans(), some.booleans())
def test_an_argument_is_added_for_the_kernel_and_taken_out_without_a_trace(lines, newline, is_entry, ends):
    path, key = ("a.conf", "options  ") if is_entry else ("cmdline", "")
    text = newline.join(["# a=b", *(key + " ".join(line) for line in lines)]) + (
        newline if ends or not lines else ""
    )

    added = bls.with_argument(path, text, "a=b")

    before, after = bls.arguments_in(path, text), bls.arguments_in(path, added)
    end = before.index("--") if "--" in before else len(before)
    assert after == [*before[:end], "a=b", *before[end:]]
    assert bls.without_argument(path, added, "a=b") == text


@pytest.mark.parametrize(
    ("route", "expected"),
    [("docker0 000011AC", False), ("eno2 0000000A", False), ("br0 0000000A", True), ("tun0 00000000", True)],
)
def test_only_a_route_that_leaves_the_host_counts(tmp_path, monkeypatch, route, expected):
    for folder in ("docker0/lower_veth1", "veth1", "br0/lower_eno1", "eno1/device", "eno2/device"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "eno2/operstate").write_text("down\n")
    (tmp_path / "route").write_text(f"Iface Destination\n{route}\n")
    monkeypatch.setattr(health, "INTERFACES", str(tmp_path))
    monkeypatch.setattr(health, "ROUTES", str(tmp_path / "route"))
    assert health.has_route() == expected
