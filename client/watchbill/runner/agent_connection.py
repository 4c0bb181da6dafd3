"""Keeps an Attach stream open through the agent of a pool's host, by its Unix socket."""

import _socket
import contextlib
import os
import struct
import threading
from collections.abc import Iterator

from watchbill.runner.connection import Outbox, ServiceConnection
from watchbill.runner.process.ipc import IpcSocket
from watchbill.runner.v1 import runner_pb2 as pb

_TIMEOUT = struct.pack("ll", 12, 0)
"""Seconds and microseconds after which an agent is taken to be frozen. It probes every 4 s."""


@contextlib.contextmanager
def socket_path(folder: str) -> Iterator[str]:
    """Yields a path of the agent's socket that is short enough to bind, wherever its folder is."""
    opened = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{opened}/agent.sock"
    finally:
        os.close(opened)


class AgentConnection(ServiceConnection):
    """The ticket's one server is the agent's folder. The agent knows the runner by its pid."""

    START_WAITS = 0.02

    def _servers(self) -> list[str]:
        return list(self._ticket.servers)

    def _exchange(self, server: str, outbox: Outbox) -> None:
        with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as end:
            for option in (_socket.SO_RCVTIMEO, _socket.SO_SNDTIMEO):
                end.setsockopt(_socket.SOL_SOCKET, option, _TIMEOUT)
            with socket_path(server) as path:
                end.connect(path)
            ipc = IpcSocket(end)
            if (greeting := ipc.receive()) is None:
                self.last_error = "its agent is not in touch with the service"
                return
            writer = threading.Thread(target=_write, args=(end, outbox), daemon=True)
            writer.start()
            try:
                while message := ipc.receive():
                    self._on_response(greeting[0], pb.AttachResponse.FromString(message[0]), outbox)
                self.last_error = "its agent ended the stream"
            except BlockingIOError:
                self.last_error = "its agent does not answer"
            finally:
                end.shutdown(_socket.SHUT_RDWR)
                outbox.put(None)
                writer.join()


def _write(end: _socket.socket, outbox: Outbox) -> None:
    ipc = IpcSocket(end)
    try:
        for request in iter(outbox.get, None):
            ipc.send(request.SerializeToString())
    except BlockingIOError:
        end.shutdown(_socket.SHUT_RDWR)
