"""A scheduler puts limits and signals on the whole job, the runner included."""

import os
import resource
import signal
import sys

import psutil
import pytest

from tests.runner.scripted import duration
from tests.support import COUNTS_TERMS
from watchbill.runner import loop
from watchbill.runner.process import cgroups
from watchbill.runner.v1 import runner_pb2 as pb


def test_a_warning_that_the_job_ignores_does_not_end_the_command(scripted, run_runner):
    run_runner(scripted.ticket(), preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
    scripted.assign("sh", "-c", "kill -USR2 $$; exit 3")
    assert scripted.report(pb.PHASE_ENDED).exit_code == 3


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", '"$@"; exit', "-")], ids=["bare", "wrapped"])
def test_a_term_to_every_process_is_not_repeated(scripted, run_runner, wrapper):
    runner = run_runner(scripted.ticket())
    scripted.assign(*wrapper, *COUNTS_TERMS, stop_grace=duration(600))
    scripted.hear("report", lambda report: b"up" in report.log)
    for process in psutil.Process(runner.pid).children(recursive=True):
        process.terminate()
    runner.terminate()
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, ended.log) == ("terminated", b"up\nTERM\n")


def test_a_term_to_the_shim_alone_still_reaches_the_command_before_kill(scripted, run_runner):
    runner = run_runner(scripted.ticket())
    scripted.assign("sleep", "600", stop_grace=duration(1))
    scripted.report(pb.PHASE_READY)
    (shim,) = psutil.Process(runner.pid).children()
    shim.terminate()
    assert scripted.report(pb.PHASE_ENDED).exit_code == 128 + signal.SIGTERM


def test_a_kill_for_the_jobs_memory_is_told_from_another_where_there_are_cgroups(
    scripted, run_runner
):
    job = cgroups.Cgroups(f"watchbill-test-{os.urandom(4).hex()}", cgroups.own_parents())
    door = job.make(cpu=0, memory_bytes=2**28).get("memory")
    runner = run_runner(scripted.ticket(), preexec_fn=lambda: door and cgroups.join(door))
    try:
        scripted.assign(sys.executable, "-c", "b'x' * 2**29")
        assert scripted.report(pb.PHASE_ENDED).reason == ("out_of_memory" if door else "exited")
        scripted.assign("sh", "-c", "kill -9 $$", incarnation=2)
        assert scripted.report(pb.PHASE_ENDED, incarnation=2).reason == "signaled"
    finally:
        runner.terminate()
        runner.wait()
        job.remove()


@pytest.mark.parametrize(
    ("fields", "has_scheduler"),
    [
        ({}, True),
        ({"client_file": os.devnull}, False),
        ({"client_file": os.devnull, "has_scheduler": True}, True),
        ({"has_scheduler": False}, False),
    ],
)
def test_the_ticket_tells_whether_there_is_a_scheduler(fields, has_scheduler):
    assert loop.has_scheduler(pb.Ticket(**fields)) == has_scheduler


def address_space_of(size):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))


def test_an_address_space_limit_that_is_too_low_is_named(scripted, run_runner):
    runner = run_runner(scripted.ticket(), preexec_fn=address_space_of(128 * 2**20))
    assert runner.wait(timeout=30) == 1
    assert "`ulimit -v` limits each process to 128 MiB" in runner.stderr.read()


def test_it_fits_an_address_space_limit_and_leaves_the_commands_malloc_alone(scripted, run_runner):
    env = os.environ | {"MALLOC_ARENA_MAX": "1024"}  # As on 128 cores.
    run_runner(scripted.ticket(), preexec_fn=address_space_of(420 * 2**20), env=env)
    scripted.assign("sh", "-c", "echo $MALLOC_ARENA_MAX $(ulimit -v)")
    assert scripted.report(pb.PHASE_ENDED).log == b"1024 430080\n"
