"""`watchbill demo`: the whole job on this machine, with every step checked."""

import contextlib
import http.client
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

import click

from watchbill import Client, Node, NodeState, Supervisors
from watchbill.cli.exits import interrupt_on_sigterm
from watchbill.cli.output.text import show
from watchbill.runner.process import processes
from watchbill_server.testing import Service

_APP = "demo"
_TIMEOUT = 60.0
_PID_SERVER = """
import http.server, os, socketserver, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % os.getpid())

socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""
_COMMAND = [sys.executable, "-c", _PID_SERVER, "{host}", "{port}"]


@click.command()
def demo() -> None:
    """Show the whole job on this machine, then clean up.

    It starts a service of its own in a temporary folder, and touches no other.

    \b
    Example:
      watchbill demo
    """
    for name in [name for name in os.environ if name.startswith("WATCHBILL_")]:
        del os.environ[name]
    interrupt_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="watchbill-demo-") as folder, _owning_descendants():
        _step("Starting the service on a real etcd")
        _note("(unless etcd is installed, the first run downloads it, which takes some seconds)")
        with _service(folder) as service, service.client() as client:
            store = client.get_status().store
            _note(f"serving at {service.address} over TLS, on etcd {store.version}")
            with contextlib.ExitStack() as supervisors:
                _show_supervisors(
                    client, lambda: supervisors.enter_context(_supervisor(service.env))
                )
                _show_workers(client)
                _step("Stopping the other supervisor and the service")
            # Checked here, since leaving the block would end whatever was left.
            service.stop()
            _require(_comes_true(lambda: not _live_descendants()), "a process was left running")
    _note("no process or file is left")
    show("\nThat is the whole job. To try it yourself, see `watchbill --help`.")


def _show_supervisors(client: Client, start: Callable[[], subprocess.Popen[bytes]]) -> None:
    _step("Registering two supervisors with `watchbill run`, and watching their list")
    with _watched_lists(client) as await_list:
        await_list(0)
        doomed = start()
        (doomed_address,) = await_list(1)
        start()
        both = await_list(2)
        _step(f"Killing the supervisor at {doomed_address} with SIGKILL")
        began = time.monotonic()
        doomed.kill()
        left = await_list(1)
        _require(set(both) - set(left) == {doomed_address}, "the wrong supervisor left the list")
        _note(f"the watcher knew after {time.monotonic() - began:.2f} s")


def _show_workers(client: Client) -> None:
    _step("Requesting three workers, and asking each for its process id over HTTP")
    with client.workers(_APP, count=3, command=_COMMAND) as workers:
        nodes = workers.wait(timeout=_TIMEOUT)
        _require(len({node.pid for node in nodes}) == 3, "there are not three processes")
        for node in nodes:
            _check_answer(node)

        old = nodes[0]
        _step(f"Reconstructing {old.id}")
        new = client.reconstruct_worker(_APP, old.id)
        _require((new.id, new.address) == (old.id, old.address), "its id or address changed")
        _require(new.pid != old.pid and not _is_running(old.pid), "its old process still runs")
        _check_answer(new)
        _note("same id and address, fresh process")

        _step("Releasing all three")
        for node in (new, *nodes[1:]):
            (ended,) = client.release_worker(_APP, node.id)
            _require(ended.state is NodeState.FINISHED, f"{node.id} is {ended.state}")
            _require(not _is_running(node.pid), f"process {node.pid} still runs")
            _note(f"{node.id} is {ended.state}, and process {node.pid} is gone")


def _check_answer(node: Node) -> None:
    with contextlib.closing(http.client.HTTPConnection(node.address, timeout=_TIMEOUT)) as link:
        link.request("GET", "/")
        answer = link.getresponse().read().decode(errors="replace")
    _require(answer == str(node.pid), f"{node.id} answered {answer!r}, not {node.pid}")
    _note(f"{node.id} at {node.address} answers {answer}")


@contextlib.contextmanager
def _service(folder: str) -> Iterator[Service]:
    with contextlib.closing(Service(folder)) as service:
        try:
            service.start()
        except RuntimeError as error:
            raise click.ClickException(str(error)) from None
        yield service


@contextlib.contextmanager
def _supervisor(env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-m", "watchbill", "run", _APP, "--", *_COMMAND],
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            has_failed = (process.poll() or 0) > 0
            process.terminate()
            _, complaints = process.communicate()
            if has_failed:
                _note(f"a supervisor failed: {complaints.decode(errors='replace')}")


@contextlib.contextmanager
def _watched_lists(client: Client) -> Iterator[Callable[[int], tuple[str, ...]]]:
    """Gives a function that prints each new list until one has so many supervisors."""
    lists: queue.SimpleQueue[Supervisors] = queue.SimpleQueue()

    def await_list(length: int) -> tuple[str, ...]:
        with contextlib.suppress(queue.Empty):
            while current := lists.get(timeout=_TIMEOUT):
                if not current.stale:
                    _note(f"supervisors: {', '.join(current.addresses) or 'none'}")
                    if len(current.addresses) == length:
                        return current.addresses
        raise _failure(f"the list did not come to {length} supervisors within {_TIMEOUT:g} s")

    def forward() -> None:
        for current in watch:
            lists.put(current)

    with client.watch_supervisors(_APP) as watch:
        threading.Thread(target=forward, daemon=True).start()
        yield await_list


@contextlib.contextmanager
def _owning_descendants() -> Iterator[None]:
    """Adopts orphaned descendants during the block, and kills all that are left after it."""
    processes.become_subreaper()
    try:
        yield
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        processes.kill_descendants()


def _live_descendants() -> list[int]:
    return [child.pid for child in processes.descendants() if not child.is_dead]


def _is_running(pid: int) -> bool:
    return (process := processes.find(pid)) is not None and not process.is_dead


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise _failure(problem)


def _failure(problem: str) -> click.ClickException:
    return click.ClickException(f"the demo failed: {problem}")


def _step(text: str) -> None:
    click.secho(text, bold=True)


def _note(text: str) -> None:
    show(f"  {text}")
