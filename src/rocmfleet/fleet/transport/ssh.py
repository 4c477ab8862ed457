"""pyinfra's SSH connector, with a strict host-key default and no work that grows with the fleet.

pyinfra has no hooks for these, so a few of its names are replaced; its version is capped for that.
"""

import contextlib
import logging
import socket
from collections import defaultdict
from contextvars import ContextVar
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import paramiko
from gevent.lock import BoundedSemaphore
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.sshuserclient import client, config

KEEPALIVE_SECONDS = 15
SYSTEM_KNOWN_HOSTS = "/etc/ssh/ssh_known_hosts"
UNKNOWN_KEY = "Unknown host key"
# A jump host's sshd starts to drop connections at ten that have not logged in yet.
through_proxy = BoundedSemaphore(8)
# More handshakes than this would take so long over each other that they could time out.
directly = BoundedSemaphore(100)
# The address that this greenlet is connecting to, and its HostKeyAlias.
key_alias = ContextVar("key_alias", default=("", ""))
stock_policy: Any = client.get_missing_host_key_policy


class RefuseUnknownKey(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        raise paramiko.SSHException(f"{UNKNOWN_KEY} for {hostname}: {key.fingerprint}")


def host_key_policy(setting: str | None) -> Any:
    """Nobody can answer a question for each of a hundred hosts, so `ask` refuses as `yes` does."""
    lenient = {"accept-new": "accept-new", "no": "no", "off": "no", "false": "no"}.get(str(setting).lower())
    return stock_policy(lenient) if lenient else RefuseUnknownKey()


@cache
def known_hosts(filenames: tuple[str, ...]) -> paramiko.HostKeys:
    """paramiko's own loader compares every pair of lines, and gives up at one that it cannot read."""
    keys = paramiko.HostKeys()
    texts = (
        Path(name).read_text(errors="replace")
        for name in (*filenames, SYSTEM_KNOWN_HOSTS)
        if Path(name).is_file()
    )
    rows = [line.split() for text in texts for line in text.splitlines()]
    revoked = {row[3] for row in rows if row[:1] == ["@revoked"] and len(row) > 3}
    for row in rows:
        if len(row) > 2 and row[0][0] not in "#@" and row[2] not in revoked:
            with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                if entry := HostKeyEntry.from_line(" ".join(row)):
                    keys._entries.append(entry)  # type: ignore[attr-defined]
    return keys


class AliasedKeys(paramiko.HostKeys):
    """The known keys, with those of a HostKeyAlias standing for one address."""

    def __init__(self, known: paramiko.HostKeys, address: str, alias: str) -> None:
        super().__init__()
        self.known, self.address, self.alias = known, address, alias

    def lookup(self, hostname: str) -> Any:
        is_aliased = hostname == self.address or hostname.startswith(f"[{self.address}]:")
        return self.known.lookup(self.alias if is_aliased else hostname)


def keys_for_this_host(filenames: tuple[str, ...]) -> paramiko.HostKeys:
    address, alias = key_alias.get()
    return AliasedKeys(known_hosts(filenames), address, alias) if alias else known_hosts(filenames)


class IndexedConfig(config.SSHConfig):
    """Holds a name against the blocks that name it or have a pattern, not against all of them."""

    _config: list[dict[str, Any]]

    @cached_property
    def index(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, block in enumerate(self._config):
            names = block.get("host") or ["*"]
            for name in ["*"] if set("".join(names)) & set("*?![") else set(names):
                positions[name].append(position)
        return positions

    def _lookup(self, hostname: str, *arguments: Any, **keywords: Any) -> Any:
        narrow: Any = paramiko.SSHConfig()
        narrow._config = [self._config[n] for n in sorted({*self.index[hostname], *self.index["*"]})]
        return narrow._lookup(hostname, *arguments, **keywords)


def transport(sock: Any, **options: Any) -> paramiko.Transport:
    if isinstance(sock, socket.socket):
        # Otherwise each small message waits 40 ms for the last one's delayed acknowledgement.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made = paramiko.Transport(sock, **options)
    made.set_keepalive(KEEPALIVE_SECONDS)
    return made


class FleetConnector(SSHConnector):
    def make_paramiko_kwargs(self) -> dict[str, Any]:
        # pyinfra's default, accept-new, would override even a `yes` in the user's ssh_config.
        asked = self.host.data.get("ssh_strict_host_key_checking")
        ours = {"_pyinfra_ssh_strict_host_key_checking": asked, "transport_factory": transport}
        return super().make_paramiko_kwargs() | ours

    def connect(self) -> None:
        settings = client.get_ssh_config(self.data["ssh_config_file"])
        options = settings.lookup(self.data["ssh_hostname"] or self.host.name) if settings else {}
        key_alias.set((options.get("hostname", ""), options.get("hostkeyalias", "")))
        with through_proxy if options.get("proxyjump") or options.get("proxycommand") else directly:
            super().connect()

    def disconnect(self) -> None:
        super().disconnect()
        if self.client and (ours := self.client.get_transport()):
            self.client.close()
            while isinstance(hop := ours.sock, paramiko.Channel):
                ours = hop.get_transport()
                ours.close()


@cache
def install() -> None:
    logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Its errors reach us as exceptions.
    replacements = {
        "get_missing_host_key_policy": host_key_policy,
        "get_host_keys": keys_for_this_host,
        "SSHConfig": IndexedConfig,
        "load_key_with_certificate": cache(vars(client)["load_key_with_certificate"]),
    }
    vars(client).update(replacements)
