"""Finds local jobs in the process table, which every replica on the host can read."""

import os
import signal
from collections.abc import Collection
from pathlib import Path

from watchbill.runner.process import cgroups, processes
from watchbill_server.drivers import Handle

RUNNER_ARGS = ("-m", "watchbill.runner")


def find_runners(tag_prefix: str) -> set[Handle]:
    tags = ((pid, _runner_tag(pid)) for pid in processes.all_pids())
    return {Handle(tag, str(pid)) for pid, tag in tags if tag and tag.startswith(tag_prefix)}


def find_runner(handle: Handle) -> processes.Process | None:
    # The tag is read last: if the pid is reused in between, the start time is of no live process.
    process = processes.find(int(handle.job_id)) if handle.job_id.isdecimal() else None
    return process if process and _runner_tag(process.pid) == handle.tag else None


def scratch_folder(handle: Handle) -> Path | None:
    """Reads a live runner's --scratch argument, if it has one."""
    argv = _arguments(int(handle.job_id))
    return Path(argv[argv.index("--scratch") + 1]) if "--scratch" in argv[:-1] else None


def _arguments(pid: int) -> list[str]:
    return os.fsdecode(processes.read_proc(f"/proc/{pid}/cmdline")).split("\0")


def _runner_tag(pid: int) -> str | None:
    """Reads the tag from a runner's arguments. Forks lead no session; zombies have no arguments."""
    try:
        if os.getsid(pid) != pid or os.stat(f"/proc/{pid}").st_uid != os.geteuid():
            return None
    except (ProcessLookupError, FileNotFoundError, PermissionError):
        return None
    argv = _arguments(pid)
    return argv[3] if len(argv) > 4 and tuple(argv[1:3]) == RUNNER_ARGS else None


def kill_leftovers(jobs: Collection[Handle]) -> set[Handle]:
    """Kills the processes of jobs whose runners are gone. Returns the jobs that still had any."""
    if not jobs:
        return set()
    by_mark = {processes.job_marker(job.tag, job.job_id): job for job in jobs}
    # Twice, since one pass misses a process that forks and exits while the pass is under way.
    left = {found for _ in range(2) for found in processes.marked(set(by_mark))}
    has_runner = {mark for mark, process in left if str(process.pid) == by_mark[mark].job_id}
    for mark, process in left:
        if mark not in has_runner:
            processes.send(process, signal.SIGKILL)
    unfinished = {mark for mark, _ in left}
    cgroups.remove_for_jobs(by_mark.keys() - unfinished)
    return {by_mark[mark] for mark in unfinished}
