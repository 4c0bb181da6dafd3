"""Real HTTP traffic to an app's ready workers, which counts the requests that fail."""

import collections
import http.client
import itertools
import sys
import threading
import time

from tests.support import eventually

_SERVER = """
import http.server, os, socketserver, time
began, env = time.monotonic(), os.environ.get

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_broken = time.monotonic() - began > float(env("FAIL_AFTER", "inf"))
        self.send_response(500 if is_broken else 200)
        self.end_headers()
        self.wfile.write(env("VERSION", "v1").encode())

    def log_message(self, *_):
        pass

if env("CRASH_AFTER"):
    import threading
    threading.Timer(float(env("CRASH_AFTER")), os._exit, [1]).start()
socketserver.ThreadingTCPServer.allow_reuse_address = True
address = env("WATCHBILL_HOST"), int(env("WATCHBILL_PORT"))
socketserver.ThreadingTCPServer(address, Handler).serve_forever()
"""
SERVER = [sys.executable, "-Sc", _SERVER, "{port}"]
"""Answers every GET with $VERSION. After $FAIL_AFTER seconds that is a 500, and after
$CRASH_AFTER it exits. TERM ends it at once."""


class Traffic:
    """While open, sends requests in turn to the ready workers of a list that it polls.

    `failures` has the time, address and cause of each failed request, `answers` counts the others
    by body, and `empty_polls` counts the lists that had no ready worker.
    """

    def __init__(self, client, app, *, poll_every=0.25, pause=0.05, timeout=5):
        self.failures, self.answers, self.empty_polls = [], collections.Counter(), 0
        self._client, self._app = client, app
        self._poll_every, self._pause, self._timeout = poll_every, pause, timeout
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        was_sending = self._thread.is_alive()
        self._closing.set()
        self._thread.join()
        assert was_sending

    @property
    def sent(self):
        return self.answers.total() + len(self.failures)

    def wait_for(self, more):
        """Waits until so many further requests have been answered or have failed."""
        wanted = self.sent + more
        eventually(lambda: self.sent >= wanted, 60)

    def _run(self):
        addresses, poll_at = [], 0
        for turn in itertools.count():
            if self._closing.wait(self._pause):
                return
            if time.monotonic() >= poll_at:
                members = self._client.list_members(self._app, role="worker").members
                addresses = [one.address for one in members if one.state == "ready"]
                poll_at = time.monotonic() + self._poll_every
                self.empty_polls += not addresses
            if addresses:
                self._send(addresses[turn % len(addresses)])

    def _send(self, address):
        connection = http.client.HTTPConnection(address, timeout=self._timeout)
        try:
            connection.request("GET", "/")
            response = connection.getresponse()
            body = response.read().decode()
            if response.status == 200:
                self.answers[body] += 1
            else:
                self.failures.append((time.time(), address, f"status {response.status}"))
        except (OSError, http.client.HTTPException) as error:
            self.failures.append((time.time(), address, repr(error)))
        finally:
            connection.close()
