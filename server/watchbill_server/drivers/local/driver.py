"""Runs each job as a process of the replica's own host and account."""

import asyncio
import errno
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil

from watchbill.runner.environment import inheritable
from watchbill.runner.exit_reasons import signal_name
from watchbill.runner.process import cgroups, processes
from watchbill_server.drivers import (
    Capabilities,
    Driver,
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    RefusedError,
    Rendering,
    Site,
)
from watchbill_server.drivers.job_files import JobFiles
from watchbill_server.drivers.local import processes as local_processes
from watchbill_server.util.files import why_unwritable

_ArgumentT = TypeVar("_ArgumentT")
_ResultT = TypeVar("_ResultT")

# On top of the command's grace, a runner gets this long to report and exit.
_EXIT_SECONDS = 3.0

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class LocalDriver(Driver):
    """Starts each job as a runner or a rank launcher in a new session. The job's id is the pid."""

    honours = Driver.honours | {"stop_grace"}
    host_bound = True
    whole_cpus = False
    poll_interval = 0.5
    settle_time = 5.0
    foreign_poll_interval = 1.0
    parallel_submits = 1

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        enforced = cgroups.enforceable()
        self._capabilities = Capabilities(
            enforces_cpu="cpu" in enforced,
            enforces_memory="memory" in enforced,
            cpu=len(os.sched_getaffinity(0)),
            memory_bytes=psutil.virtual_memory().total,
            gpus=0,
        )
        self._folder = self.shared_folder = site.folder.absolute()
        self._files = JobFiles(self._folder, site.tag_prefix)
        # One thread does all the work, so a listing never meets a job that is half launched.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="local-driver")
        self._children: dict[Handle, subprocess.Popen[bytes]] = {}
        self._running: set[Handle] = set()
        self._ended: dict[Handle, Observation] = {}
        self._kill_at: dict[Handle, float] = {}
        self._others: set[Handle] = set()

    def capabilities(self) -> Capabilities:
        return self._capabilities

    def render(self, job: Job) -> Rendering:
        job.refuse("gpus", "image", "account", "qos", "preemptible", "resources", driver="local")
        if job.per_host and job.per_host < job.size:
            raise RefusedError(
                f"per_host: {job.size} ranks at {job.per_host} a host need several hosts, and the "
                "local driver has one. Leave it out, or use another queue."
            )
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            cwd = "/"
        runner = (sys.executable, *local_processes.RUNNER_ARGS, job.tag)
        ranks = ("--ranks", str(job.size)) if job.size > 1 else ()
        return Rendering((*runner, *ranks, "--scratch", str(self._folder), "--chdir", cwd))

    async def hosts(self) -> list[Host]:
        """Describes this host. Nothing is reserved here, so free means not in use."""
        cpu, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory()
        host = Host(
            socket.gethostname(),
            tuple(self.site.queues),
            total_cpu=cpu,
            free_cpu=round(max(cpu - os.getloadavg()[0], 0.0), 2),
            total_memory_bytes=memory.total,
            free_memory_bytes=memory.available,
        )
        return [host]

    async def submit(self, job: Job) -> Handle:
        return await self._in_thread(self._launch, job)

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        return await self._in_thread(self._list, {Handle(h.tag, h.job_id) for h in known})

    async def cancel(self, handle: Handle) -> None:
        await self._in_thread(self._signal, Handle(handle.tag, handle.job_id))

    async def foreign_jobs(self) -> Collection[Handle]:
        return await self._in_thread(self._abandoned, self._others) if self._others else ()

    def _abandoned(self, jobs: set[Handle]) -> list[Handle]:
        """Drops the jobs whose log is in another state folder: a live installation owns those."""
        return [
            job
            for job in jobs
            if (folder := local_processes.scratch_folder(job))
            and (
                folder.parent == self._folder.parent
                or not os.path.exists(folder / f"{job.tag}.log")
            )
        ]

    async def _in_thread(
        self, work: Callable[[_ArgumentT], _ResultT], argument: _ArgumentT
    ) -> _ResultT:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, argument)
        except OSError as error:
            raise DriverError(f"this host's processes cannot be read: {error}") from error

    def _launch(self, job: Job) -> Handle:
        command = self.render(job).command
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (
                (self._folder / f"{job.tag}.log").open("ab") as output,
                # A file with no name. Unlike a pipe, it is whole even if we die during the launch.
                tempfile.TemporaryFile(dir=self._folder) as ticket,
            ):
                ticket.write(job.ticket.encode())
                ticket.seek(0)
                child = subprocess.Popen(
                    command,
                    stdin=ticket,
                    stdout=output,
                    stderr=output,
                    # Python imports from the folder that it starts in, and this one has no code.
                    cwd=self._folder,
                    env=inheritable(os.environ),
                    start_new_session=True,
                )
        except OSError as error:
            why = why_unwritable(self._folder, error) if error.errno in _DISK_FULL else error
            raise RefusedError(f"the runner could not be started: {why}") from error
        handle = Handle(job.tag, str(child.pid))
        self._children[handle] = child
        return handle

    def _list(self, known: set[Handle]) -> list[Observation]:
        runners = local_processes.find_runners("")
        running = {one for one in runners if one.tag.startswith(self.site.tag_prefix)}
        self._others = runners - running
        # A child counts from its first instant, when /proc does not show its arguments yet.
        running.update(h for h, child in self._children.items() if child.poll() is None)
        self._ended = {h: self._ended[h] for h in (self._ended.keys() & known) - running}
        ours = {handle for handle in known if handle.tag.startswith(self.site.tag_prefix)}
        gone = (ours | self._running | self._children.keys()) - running - self._ended.keys()
        running |= local_processes.kill_leftovers(gone)
        for handle in gone - running:
            self._ended[handle] = self._last_observation(handle)
        self._running = running
        self._kill_at = {h: moment for h, moment in self._kill_at.items() if h in running}
        self._files.sweep(live={handle.tag for handle in running})
        hosts = (socket.gethostname(),)
        return [
            *(Observation(handle, JobState.RUNNING, hosts=hosts) for handle in running),
            *self._ended.values(),
        ]

    def _last_observation(self, handle: Handle) -> Observation:
        child = self._children.pop(handle, None)
        code = child.poll() if child else None
        number = -code if code and code < 0 else 0
        return Observation(
            handle,
            JobState.ENDED,
            scheduler_reason=f"its runner was ended by {signal_name(number)}" if number else "",
            exit_code=128 + number if number else code,
            output=self._files.tail(handle.tag, "log") or "",
        )

    def _signal(self, handle: Handle) -> None:
        if not handle.tag.startswith(self.site.tag_prefix):
            return
        child = self._children.get(handle)
        if child and child.poll() is None:
            runner = processes.find(child.pid)
        else:
            runner = local_processes.find_runner(handle)
        if runner is None:
            return
        now = time.monotonic()
        if now < self._kill_at.setdefault(handle, now + self.site.stop_grace + _EXIT_SECONDS):
            processes.send(runner, signal.SIGTERM, signal.SIGCONT)
        else:
            processes.send(runner, signal.SIGKILL)
