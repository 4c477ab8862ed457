"""The way to one host: pyinfra's connection, and the one command that runs over it."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

import gevent
from pyinfra.api.exceptions import ConnectError, PyinfraError
from pyinfra.api.host import Host
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.local import LocalConnector
from pyinfra.connectors.ssh import SSHConnector

from rocmfleet.fleet.transport import link, ssh, sudo
from rocmfleet.fleet.transport.link import Channel, Link, LinkLostError, Transfer
from rocmfleet.host import wire
from rocmfleet.host.errors import HostError, RefusedError, UnreachableError
from rocmfleet.plan.model import calls
from rocmfleet.plan.model.calls import Answer, Arguments

HOST_PYTHON = "/usr/bin/python3"
# A busy sshd, or a firewall that limits new connections, may turn a login away that would work.
LOGIN_PAUSES = (0, 1, 4)
LOGIN_PROOF_SECONDS = wire.LOGIN_PROOF_SECONDS - 30


def explain(name: str, error: Exception) -> HostError:
    text = str(error.args[0] if error.args else error)
    if ssh.UNKNOWN_KEY in text:
        unknown_key = text[text.index(ssh.UNKNOWN_KEY) :].rstrip(")")
        return RefusedError(
            unknown_key, f"Run `ssh {name} true` once, and compare the fingerprint before you accept it."
        )
    if "host key error" in text:
        return RefusedError(
            "The host's key has changed.",
            "Find out why. If it was reinstalled, forget the old key with `ssh-keygen -R`.",
        )
    if "uthentication" in text or "Private key" in text:
        return HostError(
            text, f"Check that `ssh {name} true` works, and `ssh_user` and `ssh_key` in the inventory."
        )
    return UnreachableError(text + ".", "Check that it is switched on.")


class Connection:
    def __init__(self, host: Host, connector: BaseConnector | None = None) -> None:
        self.host, self.own_connector = host, connector
        self.link: Link | None = None
        self.progress: Callable[[str], None] = lambda _: None
        self.as_root = True

    @property
    def connector(self) -> BaseConnector:
        return self.own_connector or self.host.connector

    @property
    def is_ssh(self) -> bool:
        return isinstance(self.connector, SSHConnector)

    def password(self) -> str:
        arguments: Mapping[str, Any] = self.host.current_op_global_arguments or {}
        given = arguments.get("_sudo_password")
        return str(
            given
            or self.host.data.get("_sudo_password")
            or self.host.state.config.SUDO_PASSWORD
            or sudo.prompt.ask()
        )

    def channel(self) -> Channel:
        connector, python = self.connector, self.host.data.get("host_python", HOST_PYTHON)
        if isinstance(connector, LocalConnector):
            return link.local_channel(link.command(python, as_root=self.as_root, is_root=os.geteuid() == 0))
        if not isinstance(connector, SSHConnector):
            raise RefusedError("Only SSH hosts and @local can be provisioned.")
        transport = connector.client and connector.client.get_transport()
        if not (transport and transport.is_authenticated()):
            self.progress("connecting")
            connector.connect()
            transport = connector.client and connector.client.get_transport()
        assert transport
        with gevent.Timeout(link.SILENCE_SECONDS, TimeoutError("The host stopped answering")):
            channel = transport.open_session()
            channel.set_combine_stderr(True)
            channel.exec_command(
                link.command(python, as_root=self.as_root, is_root=transport.get_username() == "root")
            )
        return channel

    def open(self) -> Link:
        if not self.link:
            try:
                self.link = Link(self.channel())
            except (ConnectError, PyinfraError, *link.TRANSPORT_ERRORS) as error:
                self.disconnect()
                raise explain(self.host.name, error) from None
            self.link.greet(self.password)
        return self.link

    def call(
        self, function: Callable[Arguments, Answer], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Answer:
        """Run a function of `rocmfleet.host` on the host."""
        return self.call_with(Transfer(), function, *positional, **named)

    def call_with(
        self,
        transfer: Transfer,
        function: Callable[Arguments, Answer],
        /,
        *positional: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Answer:
        """Like `call`, for a function that fetches files or reports as it goes."""
        try:
            request = calls.call(function, *positional, **named)
            return cast(Answer, self.open().call(request, transfer, self.progress, self.try_login))
        except LinkLostError:
            self.disconnect()
            raise
        except BaseException:
            self.end_command()
            raise

    def try_login(self) -> str:
        """Reach the host as a later run would, over a second connection. Answer with what went wrong."""
        problem = "it did not answer."
        with gevent.Timeout(LOGIN_PROOF_SECONDS, False):
            for pause in LOGIN_PAUSES:
                time.sleep(pause)
                fresh = Connection(self.host, type(self.connector)(self.host.state, self.host))
                try:
                    fresh.open()
                    return ""
                except HostError as error:
                    problem = error.message
                finally:
                    fresh.disconnect()
        return problem

    def end_command(self) -> None:
        if self.link:
            self.link.close()
        self.link = None

    def disconnect(self) -> None:
        """The next call logs in afresh, and so gets what a new login gets."""
        self.end_command()
        connector = self.connector
        connector.disconnect()
        if isinstance(connector, SSHConnector) and connector.client:
            connector.client.close()
