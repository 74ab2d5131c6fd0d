"""One agent's session. Nothing that a host sends is trusted to be small, well formed or a message."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping

import msgspec

from mndiag import __version__
from mndiag.findings import Finding, with_command
from mndiag.hosts.causes import Closed, why_nothing_started, why_the_agent_ended
from mndiag.hosts.channel import Channel, Tail, Unreachable
from mndiag.hosts.reach import Reach
from mndiag.hosts.ssh_config import SshConfig
from mndiag.inventory.grouping import grouped, host_finding
from mndiag.request.commands import stage_command
from mndiag_workloads.messages import HEARTBEAT_S, Heartbeat, Order, Report
from mndiag_workloads.wire import GREETING, MAX_REPORT_BYTES, encode

__all__ = ["Broken", "Closed", "Session", "lines_of", "session_findings", "why_nothing_started"]

_MAX_NOISE_BYTES = 1 << 20
_MAX_UNREAD_REPORTS = 2000
_decode = msgspec.json.Decoder(Report).decode


class Broken(Exception):
    def __init__(self, code: str, reason: str, remedy: str | None = None) -> None:
        self.closed = Closed(code, reason, remedy)


def lines_of(channel: Channel) -> Iterator[bytes]:
    rest = b""
    while chunk := channel.receive():
        *lines, rest = (rest + chunk).split(b"\n")
        if max(map(len, [rest, *lines])) > MAX_REPORT_BYTES:
            raise Broken("host-lost", f"it sent a message of more than {MAX_REPORT_BYTES:,} bytes")
        yield from lines


def session_findings(closed: Mapping[str, Closed], users: Mapping[str, str | None], reach: Reach) -> Iterator[Finding]:
    for ending, hosts in grouped(sorted(closed), closed.__getitem__).items():
        remedy, reason, command = ending.remedy, ending.reason, None
        if ending.code == "ssh-failed" and reach.slurm is not None:
            remedy = "Make `srun -N1 -n1 -w HOST --overlap true` work in this allocation, or name the hosts to use SSH."
        elif ending.code == "workloads-missing":
            if not remedy:
                remedy = "Name their Python with --remote-python, or install the workloads there:"
                command = stage_command(hosts, users, reach.ssh_config, reach.slurm is not None)
            reason = f"mndiag's workloads did not start: {reason}"
        elif ending.code == "host-key-changed":
            configs = (SshConfig(host, users.get(host), reach.ssh_config) for host in hosts)
            command = "; ".join(each for config in configs for each in config.commands_to_forget_key())
            remedy = (
                "Reinstalling a tray changes its key. If that is the cause, forget the old one:" if command else None
            )
        found = host_finding(ending.code, hosts, f"{reason}.", remedy)
        yield with_command(found, found.remedy, command) if command else found


class Session:
    """Two threads, so that a host that neither reads nor writes holds up nothing else."""

    def __init__(
        self, connect: Callable[[contextlib.ExitStack], Channel], deliver: Callable[[Report | Closed], None]
    ) -> None:
        # None until the agent has greeted us.
        self.heard_at: float | None = None
        self.dialled_at: float | None = None
        self._connect = connect
        self._deliver = deliver
        self._channel: Channel | None = None
        self._closed = False
        self._orders: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_MAX_UNREAD_REPORTS)

    def start(self, dialling: threading.Semaphore) -> None:
        threading.Thread(target=self._read, args=(dialling,), daemon=True).start()

    def send(self, order: Order) -> None:
        self._orders.put(order)

    def hang_up(self) -> None:
        """End the agent's input once all orders are out. It then clears its host and says farewell."""
        self._orders.put(None)

    def report_taken(self) -> None:
        self._room.release()

    def close(self) -> None:
        self._closed = True
        self.hang_up()
        if self._channel is not None:
            self._channel.close()

    def _greet(self, channel: Channel, lines: Iterator[bytes]) -> None:
        noise_bytes, noise = 0, Tail()
        for line in lines:
            if line.startswith(GREETING):
                if (version := line.removeprefix(GREETING).decode(errors="replace").strip()[:40]) != __version__:
                    raise Broken("workloads-missing", f"they are version {version}, and the head is {__version__}")
                return
            noise.add(line + b"\n")
            if (noise_bytes := noise_bytes + len(line) + 1) > _MAX_NOISE_BYTES:
                raise Broken("ssh-failed", "its login printed more than 1 MiB before the agent started")
        closed = why_nothing_started(*channel.ending(), "workloads-missing", noise.text())
        raise Broken(closed.code, closed.reason, closed.remedy)

    def _read(self, dialling: threading.Semaphore) -> None:
        closed = Closed("internal-error", "the session's thread failed")
        try:
            with dialling, contextlib.ExitStack() as until_logged_in:
                if self._closed:
                    return
                self.dialled_at = time.monotonic()
                channel = self._channel = self._connect(until_logged_in)
                lines = lines_of(channel)
                self._greet(channel, lines)
            self.heard_at = time.monotonic()
            threading.Thread(target=self._write, args=(channel,), daemon=True).start()
            for line in lines:
                self.heard_at = time.monotonic()
                self._room.acquire()
                self._deliver(_decode(line))
            closed = why_the_agent_ended(channel.ending()[1])
        except Broken as broken:
            closed = broken.closed
        except Unreachable as error:
            closed = Closed("ssh-failed", str(error))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            closed = Closed("host-lost", f"it sent a malformed message ({str(error)[:200]})")
        except OSError as error:
            closed = Closed("host-lost", str(error))
        finally:
            self._deliver(closed)

    def _write(self, channel: Channel) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    order = self._orders.get(timeout=HEARTBEAT_S)
                except queue.Empty:
                    order = Heartbeat()
                if order is None:
                    return channel.end_input()
                channel.send(encode(order))
        return None
