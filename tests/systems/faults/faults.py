"""Carries out faults. Each lasts its time, and is undone. One with no victim is not counted."""

import contextlib
import signal
import threading
import time
from collections import defaultdict

import psutil

from tests.systems.faults.network import both_ways, one_way

_TRAP_SECONDS = 15
_NO_CONTROLLER = "error: Unable to contact slurm controller (connect failure)"
_TIMED_OUT = "error: Socket timed out on send/recv operation"
_SLOWEST = 10


class Injector:
    def __init__(self, rig, recorder, spared_jobs):
        self.count = 0
        self.calm = threading.Event()
        """Once set, faults end early."""
        self._rig, self._note, self._spared_jobs = rig, recorder.note, spared_jobs
        self._turns = defaultdict(threading.Lock)

    def inject(self, fault):
        begin = getattr(self, f"_{fault.kind}", self._trap)
        # Faults with the same targets take turns. All others overlap.
        with self._turns[fault.targets], contextlib.ExitStack() as undo:
            if not self.calm.is_set() and begin(fault, undo) is not False:
                self.count += 1
                self._note("fault", fault=fault.kind, targets=fault.targets, seconds=fault.seconds)
                self.calm.wait(fault.seconds)

    def _kill(self, fault, undo):
        daemon = self._rig.daemons[fault.targets[0]]
        undo.callback(daemon.start)
        daemon.kill()

    def _restart(self, fault, undo):
        daemon = self._rig.daemons[fault.targets[0]]
        stopping = threading.Thread(target=daemon.stop)
        stopping.start()
        # A trap may freeze it on its way out.
        while stopping.is_alive():
            stopping.join(1)
            daemon.thaw()
        daemon.start()

    def _freeze(self, fault, undo):
        daemon = self._rig.daemons[fault.targets[0]]
        undo.callback(daemon.thaw)
        daemon.freeze()

    def _kill_runner(self, fault, undo):
        with contextlib.suppress(psutil.NoSuchProcess, LookupError):
            job, runner = self._choose_runner(fault, self._spared_jobs)
            runner.suspend()
            family = [runner.pid, *(child.pid for child in runner.children(recursive=True))]
            self._note("runner_killed", job_id=job, pids=family)
            return runner.kill()
        return False

    def _freeze_runner(self, fault, undo):
        with contextlib.suppress(psutil.NoSuchProcess, LookupError):
            _, runner = self._choose_runner(fault, ())
            undo.enter_context(contextlib.suppress(psutil.NoSuchProcess))
            undo.callback(runner.resume)
            return runner.suspend()
        return False

    def _reboot(self, fault, undo):
        [host], pool = fault.targets, self._rig.scheduler
        if not self._spared_jobs.isdisjoint(pool.jobs(host)):
            return False
        # Twice, for a process that was forked during the first round.
        pids = [pid for _ in range(2) for pid in pool.signal_host(host, signal.SIGSTOP)]
        for job in pool.jobs(host):
            self._note("runner_killed", job_id=job, pids=pids)
        self._kill(fault, undo)
        return pool.power_off(host)

    def _kill_controller(self, fault, undo):
        self._kill(fault, undo)
        self._rig.scheduler.note_what_was_not_saved()

    def _preempt(self, fault, undo):
        return self._rig.scheduler.preempt(fault.targets[0], self._spared_jobs)

    def _lose_folder(self, fault, undo):
        undo.enter_context(self._rig.scheduler.folder_lost())

    def _fail_command(self, fault, undo):
        return self._wrap(fault, undo, f"echo '{_NO_CONTROLLER}' >&2; exit 1")

    def _spoil_answer(self, fault, undo):
        """The command has its effect, and then says that it timed out."""
        return self._wrap(
            fault, undo, f"""$real "$@" >/dev/null; echo '{_TIMED_OUT}' >&2; exit 1"""
        )

    def _slow_command(self, fault, undo):
        """Half of the delay makes its effect late, and the other half makes its answer old."""
        half = f"sleep {min(fault.seconds, _SLOWEST) / 2}"
        return self._wrap(fault, undo, f'{half}; $real "$@"; status=$?; {half}; exit $status')

    def _wrap(self, fault, undo, lines):
        wrappers, [name] = self._rig.scheduler.wrappers, fault.targets
        (hit := wrappers.folder / f"{name}.hit").unlink(missing_ok=True)
        undo.callback(wrappers.inject, name, "")
        wrappers.inject(name, f": >{hit}; {lines}")
        self._wait(hit.exists)
        return hit.exists()

    def _choose_runner(self, fault, spared):
        jobs = self._rig.scheduler.jobs()
        running = sorted(job for job, pid in jobs.items() if pid and job not in spared)
        job = running[fault.targets[0] % max(len(running), 1)]
        return job, psutil.Process(jobs[job])

    def _partition(self, fault, undo):
        undo.enter_context(self._rig.network.dropping(both_ways(*fault.targets)))

    def _cut_one_way(self, fault, undo):
        undo.enter_context(self._rig.network.dropping(one_way(*fault.targets)))

    def _reset(self, fault, undo):
        undo.enter_context(self._rig.network.refusing(both_ways(*fault.targets)))

    def _lose_replies(self, fault, undo):
        """Requests get through, and their connections are reset before any reply does."""
        network = self._rig.network

        def reset():
            with network.refusing(both_ways(*fault.targets)):
                time.sleep(1)

        undo.enter_context(network.dropping(one_way(*fault.targets)))
        undo.callback(reset)

    def _compact(self, fault, undo):
        return self._rig.compact()

    def _end_lease(self, fault, undo):
        """Older releases of etcd can end a lease that is being renewed, when the leader changes."""
        leases = self._rig.leases()
        return bool(leases) and self._rig.end_lease(leases[fault.targets[0] % len(leases)])

    def _trap(self, fault, undo):
        traps, [step] = self._rig.traps, fault.targets
        traps.set(step, fault.kind)
        self._wait(lambda: traps.caught(step))
        traps.remove(step)
        if not (replica := traps.caught(step)):
            return False
        if fault.kind.startswith("freeze"):
            daemon = self._rig.daemons[replica]
            undo.callback(daemon.thaw)
            self._wait(lambda: daemon.is_frozen)
        return True

    def _wait(self, condition):
        deadline = time.monotonic() + _TRAP_SECONDS
        while not condition() and time.monotonic() < deadline and not self.calm.wait(0.05):
            pass
