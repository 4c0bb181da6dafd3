"""How long a killed member stays listed while a child that it forked holds its socket.

That is the case for every pre-fork server. The connection stays open, so the member leaves only
once its TTL of 10 s has passed since its last heartbeat or ping: the child sends neither.
Eight members of each kind are killed half a second apart, so at every moment between two beats.
The time is from SIGKILL until a watcher sees the member removed.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench
from benchmarks.rows._baselines import OWN_SESSION, child
from watchbill_server.testing import Service

_COUNT, _APART = 8, 0.5
_MEMBER = """
import os, signal, sys, watchbill
client = watchbill.Client()
client.get_status()
print(flush=True)
sys.stdin.read()
client.register("bench", sys.argv[1], pings=sys.argv[2] == "pings")
if os.fork():
    print(flush=True)
signal.pause()
"""


def measure(bench: Bench) -> Iterator[Figure]:
    for kind in ("heartbeats", "pings"):
        with Service(bench.folder / kind, config=COLD) as service:
            work = f"A killed member with {kind} leaves, while its child holds its socket"
            yield Figure(work, "s", _times(service, kind), max_value=10)


def _times(service: Service, kind: str) -> list[float]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        members = {}
        for address in (f"member.invalid:{n + 1}" for n in range(_COUNT)):
            command = [sys.executable, "-c", _MEMBER, address, kind]
            member = stack.enter_context(child(command, env=service.env, **pipes, **OWN_SESSION))
            stack.callback(os.killpg, member.pid, signal.SIGKILL)
            members[address] = member
            _await_line(member)
        # They register together, so that they beat together.
        for member in members.values():
            assert member.stdin
            member.stdin.close()
        for member in members.values():
            _await_line(member)
        updates = stack.enter_context(stack.enter_context(service.client()).watch_members("bench"))
        assert len(next(updates).members) == _COUNT
        killed_at, times = {}, list[float]()
        for address, member in members.items():
            time.sleep(_APART)
            killed_at[address] = time.perf_counter()
            member.kill()
        while len(times) < _COUNT:
            removed = next(updates).removed
            times += [time.perf_counter() - killed_at[one.address] for one in removed]
        return times


def _await_line(member: "subprocess.Popen[bytes]") -> None:
    assert member.stdout and member.stdout.readline()
