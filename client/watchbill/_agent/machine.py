"""Finds what this machine has to offer a pool. Inside a job, that is what the job has."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from watchbill.runner.environment import gpu_variable
from watchbill.runner.process import cgroups

_CPU_COUNTS = ("SLURM_CPUS_ON_NODE", "NSLOTS", "NCPUS", "PBS_NUM_PPN")
_JOB_IDS = ("WATCHBILL_NODE_ID", "SLURM_JOB_ID", "PBS_JOBID", "SGE_TASK_ID")


def cpus(env: Mapping[str, str]) -> float:
    if asked := _number(env.get("WATCHBILL_CPU")):
        return asked
    granted = (_number(env.get(name)) for name in _CPU_COUNTS)
    return min(filter(None, (len(os.sched_getaffinity(0)), *granted, *_cgroup_limits("cpu"))))


def memory_bytes(env: Mapping[str, str]) -> int:
    limits = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        _number(env.get("WATCHBILL_MEMORY_BYTES")),
        _number(env.get("SLURM_MEM_PER_NODE")) * 2**20,
        _number(env.get("SLURM_MEM_PER_CPU")) * 2**20 * cpus(env),
        *_cgroup_limits("memory"),
    )
    return int(min(filter(None, limits)))


def gpus(env: Mapping[str, str], count: int | None) -> list[str]:
    """Names the GPUs, or `count` of them. Raises ValueError if a variable lists fewer."""
    variable = gpu_variable(env)
    if variable in env:
        named = (one.strip() for one in env[variable].split(","))
        listed = [one for one in dict.fromkeys(named) if one not in ("", "-1", "NoDevFiles")]
        if count and count > len(listed):
            raise ValueError(f"{variable} lists only {len(listed)}; offer no more, or unset it")
        return listed[:count]
    if count is None and any(map(env.get, _JOB_IDS)):
        count = int(_number(env.get("WATCHBILL_GPUS")))
    if count is None:
        count = len(glob.glob("/dev/nvidia[0-9]*"))
    return [str(number) for number in range(count)]


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _number(text: str | None) -> float:
    with contextlib.suppress(ValueError):
        return max(float(text or 0), 0)
    return 0


def _cgroup_limits(controller: str) -> Iterator[float]:
    """Yields the limit of our cgroup and of each above it, or 0 for one that has none."""
    if not (parent := cgroups.own_parents().get(controller)):
        return
    v1 = (
        ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        if controller == "cpu"
        else ["memory.limit_in_bytes"]
    )
    names = [f"{controller}.max"] if parent.is_v2 else v1
    for folder in (Path(parent.folder), *Path(parent.folder).parents):
        with contextlib.suppress(OSError):
            limit, *period = " ".join((folder / name).read_text() for name in names).split()
            yield _number(limit) / (float(period[0]) if period else 1)
