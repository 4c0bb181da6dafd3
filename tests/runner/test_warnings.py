"""The signals that tell a command to save its work."""

import os
import signal
import time

import psutil
import pytest

from tests.runner.scripted import duration
from watchbill.runner.v1 import runner_pb2 as pb

# A signal during `wait` runs its trap at once.
COUNTS = (
    "trap 'echo USR1' USR1; trap 'echo USR2; exit 3' USR2; (trap '' USR1; exec sleep 600) & "
    "echo up $WATCHBILL_DEADLINE; while :; do wait; done"
)


@pytest.mark.parametrize("to_all", [False, True], ids=["to the runner", "to every process"])
def test_a_schedulers_signal_reaches_the_command_once(scripted, run_runner, to_all):
    runner = run_runner(scripted.ticket())
    scripted.assign("sh", "-c", COUNTS)
    scripted.hear("report", lambda report: b"up" in report.log)
    top = psutil.Process(runner.pid)
    for process in [*(top.children(recursive=True) if to_all else ()), top]:
        process.send_signal(signal.SIGUSR1)
    scripted.hear("report", lambda report: b"USR1" in report.log)
    runner.send_signal(signal.SIGUSR2)
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, ended.log) == ("exited", b"up\nUSR1\nUSR2\n")
    assert runner.poll() is None


def test_a_launcher_passes_a_signal_to_each_rank(scripted, run_runner):
    launcher = run_runner(scripted.ticket(), "--ranks", "2")
    for rank in [scripted.hear("hello").rank for _ in range(2)]:
        scripted.assign("sh", "-c", COUNTS, rank=rank, incarnation=rank + 1)
    up = set()
    while len(up) < 2:
        up.add(scripted.hear("report", lambda report: b"up" in report.log).incarnation)
    launcher.send_signal(signal.SIGUSR2)
    ends = [scripted.hear("report", lambda r: r.phase == pb.PHASE_ENDED) for _ in range(2)]
    assert [end.log for end in ends] == [b"up\nUSR2\n"] * 2


def test_the_warning_follows_the_jobs_end_as_it_moves(scripted, run_runner):
    end = int(time.time()) + 3600
    run_runner(
        scripted.ticket(),
        env=os.environ | {"WATCHBILL_DEADLINE": str(end)},
        preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),  # As on Grid Engine.
    )
    assert 3500 < scripted.hear("hello").time_left.seconds <= 3600
    scripted.assign("sh", "-c", COUNTS, warn_signal="SIGUSR2", warn_before=duration(300))
    scripted.hear("report", lambda report: b"up" in report.log)
    scripted.say(time_left=duration(300.2))
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, ended.exit_code, ended.log) == ("walltime", 3, b"up %d\nUSR2\n" % end)
