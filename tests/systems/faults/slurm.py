"""Debian's Slurm on the workers' host, and the faults that only a batch scheduler has."""

import contextlib
import ctypes
import os
import re
import shutil
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

import psutil

from tests.support import eventually
from tests.systems.batch.wrappers import Wrappers
from tests.systems.faults.history import Recorder
from tests.systems.faults.network import WORKERS, ip_of
from tests.systems.faults.rig import PATIENCE, repeating
from tests.systems.faults.schedule import CONTROLLER, SLURM_COMMANDS
from tests.systems.faults.schedulers import FOREIGN_TAG, Local, command_lines

_HOSTS, _CPUS = ("node0", "node1", "node2"), 4
_CONFIG = """
ClusterName=faults
SlurmctldHost=localhost({ip})
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={log}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=10
MessageTimeout=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
{hosts}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 MaxTime=60
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF
"""
_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
_CHANGE_OF_A_JOB = re.compile(r"^\[(\S+)\] (?!Recovered).*?JobId=(\d+)", re.MULTILINE)
_DETACH = 2
_SAVE_MARGIN = 1
"""Seconds between the controller's copy of its jobs and the end of writing them."""


class Slurm(Local):
    cluster = "here"

    def config(self, limit, warm):
        # The slowest command outlasts its timeout, and has ended within the settle time.
        # A killed controller may list a job as running that is not, and `lost_after` ends that.
        return f"""
            lost_after = 40
            [clusters.{self.cluster}]
            driver = "slurm"
            folder = "{self._shared}"
            env.SLURM_CONF = "{self._env["SLURM_CONF"]}"
            env.PATH = "{self.wrappers.folder}:{os.environ["PATH"]}"
            poll_interval = 1
            command_timeout = 8
            settle_time = 20
            [clusters.{self.cluster}.queues.main]
            total_nodes = {limit}
            warm = {warm}
            setup = ["export TMPDIR={self._home}/tmp"]
        """

    def prepare(self, rig):
        self._note = Recorder(rig.folder, "slurm").note
        self._home = home = Path(tempfile.mkdtemp(dir="/run"))
        self._shared, self._log = rig.folder / "shared", rig.folder / "slurmctld.txt"
        self._env = {"SLURM_CONF": str(home / "slurm.conf")}
        self._listed, self._seen_running, self._preempted = {}, {}, set()
        self._listed_at = time.monotonic()
        for folder in self._shared, rig.folder / "bin", home / "tmp":
            folder.mkdir()
        # So that a mount over it reaches every host.
        subprocess.run(["mount", "--bind", "--make-shared", *[self._shared] * 2], check=True)
        self.wrappers = Wrappers(rig.folder / "bin", *SLURM_COMMANDS)
        ip = ip_of(WORKERS)
        hosts = (
            f"NodeName={name} NodeAddr={ip} NodeHostname={name} Port={port} CPUs={_CPUS}"
            for port, name in enumerate(_HOSTS, 6820)
        )
        text = _CONFIG.format(ip=ip, home=home, log=self._log, hosts="\n".join(hosts))
        (home / "slurm.conf").write_text(text)
        # The hosts have no cgroups, and slurmd does not start if it has to look for their version.
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={home}/munge.{ending}" for option, ending in files.items()]
        rig.add("munge", ["munged", "--foreground", "--force", *options], host=WORKERS)
        eventually((home / "munge.socket").exists, PATIENCE)
        rig.add(CONTROLLER, ["slurmctld", "-D"], self._env, host=WORKERS)
        for name in _HOSTS:
            (home / f"spool-{name}").mkdir()
            rig.add(name, ["slurmd", "-D", "-N", name], self._env, host=WORKERS)
        idle = ("sinfo", "--noheader", "--partition=main", "--format=%D %t")
        eventually(lambda: self._run(*idle) == f"{len(_HOSTS)} idle\n", PATIENCE)
        rig.enter_context(repeating(self._list, 0.5))
        rig.enter_context(repeating(self._resume_hosts, 5))

    def jobs(self):
        """As of the last answer of squeue. A set's further ranks are `ID/RANK`, with no pid."""
        runners = {}
        for pid, words in command_lines().items():
            if words[1:3] == ["-m", "watchbill.runner"]:
                with contextlib.suppress(psutil.Error):
                    runners.setdefault(psutil.Process(pid).environ().get("SLURM_JOB_ID"), pid)
        jobs = {}
        for job, (name, tasks, _) in self._listed.items():
            if "wb-" in name and FOREIGN_TAG not in name:
                jobs[job] = runners.get(job)
                jobs.update({f"{job}/{rank}": None for rank in range(1, tasks)})
        return jobs

    def start_bystander(self, folder):
        """It is held, so that no preemption ends it."""
        name = f"--job-name=nodes.{FOREIGN_TAG}", f"--comment={FOREIGN_TAG}"
        job = self._submit(*name, "--hold", "--wrap=true")
        eventually(lambda: job in self._listed, PATIENCE)
        # Once the controller has saved it, no crash of the controller loses it.
        saved = self._home / "state/job_state"
        eventually(lambda: saved.exists() and FOREIGN_TAG.encode() in saved.read_bytes(), PATIENCE)
        return lambda: job in self._listed

    def preempt(self, choice, spared):
        """Takes a whole host for an urgent job. Returns whether Slurm accepted that."""
        hosts = {job: on for job, (name, _, on) in self._listed.items() if "wb-" in name}
        used = {host for on in hosts.values() for host in on}
        free = sorted(used.difference(*(hosts.get(job, ()) for job in spared)))
        if not free:
            return False
        host = free[choice % len(free)]
        where = f"--nodelist={host}", f"--cpus-per-task={_CPUS}"
        return bool(self._submit("--partition=urgent", *where, "--wrap=true"))

    def note_what_was_not_saved(self):
        """A killed controller forgets the last few seconds of its jobs, and reuses their ids."""
        saved = (self._home / "state/job_state").stat().st_mtime - _SAVE_MARGIN
        lines = _CHANGE_OF_A_JOB.findall(self._log.read_text())
        since = time.monotonic() - (time.time() - saved)
        for job in {job for at, job in lines if datetime.fromisoformat(at).timestamp() > saved}:
            self._note("job_lost", job_id=job, cause="forgotten", since=since)
        shutil.copyfile(self._log, self._log.with_suffix(f".{time.monotonic():.0f}.txt"))
        self._log.write_text("")

    @contextlib.contextmanager
    def folder_lost(self):
        """Covers the shared folder with a FUSE file system that has lost its server."""
        since, libc, path = time.monotonic(), ctypes.CDLL(None), bytes(self._shared)
        with open("/dev/fuse", "r+b", buffering=0) as server:
            options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0".encode()
            assert libc.mount(b"lost", path, b"fuse", 0, options) == 0
        try:
            yield
        finally:
            assert libc.umount2(path, _DETACH) == 0
            self._note("folder_lost", since=since)

    def _list(self):
        began = time.monotonic()
        fields = "--Format=JobID:|,State:|,NumTasks:|,NodeList:|,Name:"
        if (listing := self._run("squeue", "--noheader", "--states=all", fields)) is None:
            return
        listed = {}
        for job, state, tasks, hosts, name in (line.split("|") for line in listing.splitlines()):
            on = [host for host in _HOSTS if _is_among(host, hosts)]
            if state == "RUNNING" or job not in self._seen_running:
                self._seen_running[job] = began if state == "RUNNING" else self._listed_at
            if state in _LIVE:
                listed[job] = name, int(tasks), on
            elif state == "PREEMPTED" and job not in self._preempted:
                self._preempted.add(job)
                self._note("job_lost", job_id=job, cause="preempted", since=self._seen_running[job])
        self._listed, self._listed_at = listed, began

    def _resume_hosts(self):
        """As an administrator would. Slurm drains a host on which it has reused a job's id."""
        drained = self._run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N")
        for host in set((drained or "").split()):
            self._run("scontrol", "update", f"NodeName={host}", "State=RESUME")

    def _submit(self, *words):
        return (self._run("sbatch", "--parsable", "--output=/dev/null", *words) or "").strip()

    def _run(self, *words):
        """Its output, or None if it failed."""
        env = {**os.environ, **self._env}
        done = subprocess.run(words, env=env, capture_output=True, text=True, cwd="/")
        return None if done.returncode else done.stdout


def _is_among(host, hosts):
    """Reads a list such as `node[0-2]`, whose numbers have one digit."""
    digits = hosts.removeprefix("node").strip("[]").replace(",", "")
    return bool(digits and re.fullmatch(f"[{digits}]", host[-1]))
