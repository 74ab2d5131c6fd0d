"""Running a command over SSH.

paramiko serves the plain case: a direct connection to a host whose key is on record. Everything
else, and every failure to verify or log in, is left to the system's ssh, which has the last word.
So whatever works with `ssh HOST` works here, and nothing that it would refuse.
"""

import base64
import contextlib
import logging
import os
import socket
from collections.abc import Iterator

import paramiko

from mndiag.hosts.channel import CHUNK_BYTES, Channel, Complaints, ProcessChannel, Unreachable
from mndiag.hosts.ssh_config import SshConfig

CONNECT_LIMIT_S = 15
_BEYOND_PARAMIKO = (
    "proxyjump", "proxycommand", "certificatefile", "revokedhostkeys", "knownhostscommand", "identityagent",
    "bindaddress", "bindinterface", "setenv",
)  # fmt: skip
_RSA_ALGORITHMS = ("rsa-sha2-512", "rsa-sha2-256")

# Failures reach the user as findings; paramiko would print tracebacks besides.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class ParamikoChannel:
    def __init__(self, transport: paramiko.Transport, command: str) -> None:
        self._transport = transport
        self._channel = transport.open_session(timeout=CONNECT_LIMIT_S)
        self._channel.exec_command(command)
        self._complaints = Complaints(lambda: self._channel.recv_stderr(CHUNK_BYTES))

    def receive(self) -> bytes:
        return self._channel.recv(CHUNK_BYTES)

    def send(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except (paramiko.SSHException, EOFError) as error:
            raise ConnectionError(str(error)) from error

    def end_input(self) -> None:
        with contextlib.suppress(paramiko.SSHException, EOFError):
            self._channel.shutdown_write()

    def ending(self) -> tuple[int | None, str]:
        self._channel.status_event.wait(1)
        status = self._channel.exit_status
        return status if status >= 0 else None, self._complaints.text()

    def close(self) -> None:
        self._transport.close()


def _private_keys(config: SshConfig, agent: paramiko.Agent) -> Iterator[paramiko.PKey]:
    for path in config.all("identityfile"):
        # A key with a passphrase, or on a token, can only come from the agent.
        with contextlib.suppress(OSError, ValueError, TypeError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
            yield paramiko.PKey.from_path(os.path.expanduser(path))
    if config.get("identitiesonly") != "yes":
        yield from agent.get_keys()


def _log_in(transport: paramiko.Transport, config: SshConfig, known: list[list[str]]) -> bool:
    types = {algorithm for _, kind, *_ in known for algorithm in (_RSA_ALGORITHMS if kind == "ssh-rsa" else (kind,))}
    security = transport.get_security_options()
    security.key_types = [algorithm for algorithm in security.key_types if algorithm in types]
    transport.auth_timeout = CONNECT_LIMIT_S
    transport.start_client(timeout=CONNECT_LIMIT_S)
    if base64.b64encode(transport.get_remote_server_key().asbytes()).decode() not in {line[2] for line in known}:
        return False
    with contextlib.closing(paramiko.Agent()) as agent:
        for key in _private_keys(config, agent):
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(config.get("user"), key)
            if transport.is_authenticated():
                return True
    return False


def _through_paramiko(config: SshConfig, command: str) -> Channel | None:
    if any(map(config.get, _BEYOND_PARAMIKO)) or config.get("pubkeyauthentication") == "false":
        return None
    known = [line.split() for line in config.known_host_lines()]
    if not known or any(len(line) < 3 or line[0].startswith("@") for line in known):
        return None
    address = config.get("hostname"), int(config.get("port"))
    try:
        connection = socket.create_connection(address, int(config.get("connecttimeout") or 0) or CONNECT_LIMIT_S)
    except OSError as error:
        raise Unreachable(f"cannot connect to port {address[1]}: {error.strerror or error}") from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport = paramiko.Transport(connection)
    with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
        if _log_in(transport, config, known):
            return ParamikoChannel(transport, command)
    transport.close()
    return None


def open_ssh(config: SshConfig, command: str) -> Channel:
    settings = ["BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none", "ControlMaster=no"]
    if not config.get("connecttimeout"):
        settings.append(f"ConnectTimeout={CONNECT_LIMIT_S}")
    if config.get("stricthostkeychecking") == "false":
        # Left to itself, ssh would then log in despite a changed key.
        settings.append("StrictHostKeyChecking=accept-new")
    options = [word for setting in settings for word in ("-o", setting)]
    return _through_paramiko(config, command) or ProcessChannel(
        ["ssh", *config.options, "-T", "-a", "-x", *options, "--", config.host, command]
    )
