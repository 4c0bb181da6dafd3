import contextlib
import socket
import socketserver
import threading
import time


class Relay(socketserver.ThreadingTCPServer):
    """Forwards a loopback port to another, and can cut its connections or hold up their data."""

    daemon_threads = True

    def __init__(self, port):
        self._port = port
        self._open = set()
        self.flowing = threading.Event()
        self.flowing.set()
        self.accepted = 0
        self.delay = 0
        """Seconds before a new connection is forwarded."""
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self):
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, near, _):
        self.accepted += 1
        self.flowing.wait()
        time.sleep(self.delay)
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as far,
        ):
            self._open.add(near)
            threading.Thread(target=_copy, args=[near, far, self.flowing], daemon=True).start()
            _copy(far, near, self.flowing)
        self._open.discard(near)

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.cut()
        self.server_close()


def _copy(source, sink, flowing):
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            flowing.wait()
            sink.sendall(data)
    flowing.wait()
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
