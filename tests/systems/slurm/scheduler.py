"""Debian's Slurm: munged and slurmctld on the login host, and one slurmd a compute host."""

import contextlib
import os
import stat
from types import MappingProxyType

from tests.systems.batch.machines import LOGIN, LOGIN_IP
from tests.systems.batch.scheduler import Scheduler

_CONFIG = """
ClusterName=test
SlurmctldHost={login}({login_ip})
SlurmctldPort={port}
SlurmdPort={slurmd_port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=200
GresTypes=gpu
Licenses=solver:2
SlurmdParameters=config_overrides
ReturnToService=1
KillWait=10
MessageTimeout={message_timeout}
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 MaxTime=60
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF
"""


class Slurm(Scheduler):
    driver = "slurm"
    submit_command, list_command, cancel_command = "sbatch", "squeue", "scancel"
    job_id_variable = "SLURM_JOB_ID"
    host_size, message_timeout = "CPUs=8 RealMemory=16000", 5
    hold_flag, short_walltime = "--hold", "1m"
    no_room, unknown_licence = "Resources", "Invalid license specification"
    queue_settings = """
        preemptible = true
        resources = { fast = "--constraint=fast", licenses = "--licenses={value}" }
    """
    inside_a_job = MappingProxyType(
        {
            "SLURM_JOB_ID": "987654",
            "SLURM_ARRAY_TASK_ID": "987654",
            "SLURM_MEM_PER_NODE": "987654",
            "SLURM_CPUS_PER_TASK": "987654",
            "CUDA_VISIBLE_DEVICES": "987654",
            "SBATCH_PARTITION": "987654",
            "SQUEUE_PARTITION": "987654",
            "SCANCEL_PARTITION": "987654",
        }
    )

    def start(self):
        """The first host has two GPUs, and the last knows itself by another name."""
        folder, first = self.folder, self.machines[0]
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        nodes = (
            f"NodeName={one.name} NodeAddr={one.ip} {self.host_size}"
            + (" Gres=gpu:a100:2 Features=fast" if one is first else "")
            for one in self.machines
        )
        (folder / "slurm.conf").write_text(
            _CONFIG.format(
                login=LOGIN,
                login_ip=LOGIN_IP,
                port=self.port,
                slurmd_port=self.port + 1,
                folder=folder,
                message_timeout=self.message_timeout,
                nodes="\n".join(nodes),
            )
        )
        for number in (0, 1):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        (folder / "gres.conf").write_text(
            f"NodeName={first.name} Name=gpu Type=a100 File={folder}/gpu[0-1] "
            "Flags=nvidia_gpu_env\n"
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        options = (f"--{option}={folder}/munge.{ending}" for option, ending in files.items())
        self._start_daemon("munge", ["munged", "--foreground", "--force", *options])
        self._until((folder / "munge.socket").exists)
        self._start_daemon("controller", ["slurmctld", "-D"])
        for one in self.machines:
            (folder / f"spool-{one.name}").mkdir()
            alias = "stranger" if one is self.machines[-1] else None
            command = one.command("slurmd", "-D", "-N", one.name, calls_itself=alias)
            self._start_daemon(one.name, command)
        idle = ("sinfo", "--noheader", "--partition=main", "--format=%D %t")
        self._until(lambda: self.run(*idle, check=False) == f"{len(self.machines)} idle\n")
        return self

    def start_controller(self):
        self._start_daemon("controller", ["slurmctld", "-D"])
        self._until(lambda: "UP" in self.run("scontrol", "ping", check=False))

    def jobs(self):
        """The name of each job that waits or runs, by its id."""
        lines = self.run("squeue", "--noheader", "--format=%i %j").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def running(self):
        return set(self.run("squeue", "--noheader", "--states=RUNNING", "--format=%i").split())

    def submit(self, name, *options, script="exec sleep 600"):
        words = ("sbatch", "--parsable", f"--job-name={name}", "--output=/dev/null", *options)
        return self.run(*words, input=f"#!/bin/sh\n{script}\n").strip()

    def occupy(self, host, cpus=8):
        return self.submit("other", f"--nodelist={host}", f"--cpus-per-task={cpus}")

    def cancel(self, *job_ids):
        self.administer("scancel", *job_ids)

    @contextlib.contextmanager
    def taking_no_more_jobs(self):
        """Gives the reason that nodes then have, and the scheduler's words."""
        self.administer("scontrol", "update", "PartitionName=main", "State=DRAIN")
        try:
            yield "waiting_for_scheduler", "Required partition not available"
        finally:
            self.administer("scontrol", "update", "PartitionName=main", "State=UP")

    def rename(self, job_id, name):
        self.run("scontrol", "update", f"JobId={job_id}", f"JobName={name}")

    def hasten_walltime(self, job_id):
        """The least that can be asked for is a minute. Slurm still looks only every 30 s."""
        self.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+2")

    def all_that_is_shown(self, job_id):
        return self.run("scontrol", "--details", "show", "job", job_id) + self.run(
            "squeue", "--format=%all"
        )
