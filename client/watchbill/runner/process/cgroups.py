"""Limits the CPU and memory of a command's tree, where cgroups (v2 or v1) can be made."""

import contextlib
import os
from collections.abc import Collection
from typing import NamedTuple

from watchbill.runner.process import processes

# In v2 a cgroup that holds processes cannot hand controllers to its children. So where ours has
# this name, it is the leaf of a delegated cgroup, and the commands' cgroups go beside it.
SERVICE_LEAF = "watchbill"
_CPU_PERIOD = 100_000


class Parent(NamedTuple):
    """The folder in which one controller's cgroups are made."""

    folder: str
    is_v2: bool


def find_parents(memberships: str, mounts: str) -> dict[str, Parent]:
    """Finds each controller's parent cgroup, from a process's `cgroup` and `mountinfo` files."""
    paths = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    parents = {}
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        for controller in ("cpu", "memory"):
            is_v2 = controller not in paths
            has_it = kind == "cgroup" and controller in options.split(",")
            if not (kind == "cgroup2" if is_v2 else has_it):
                continue
            own = paths.get("" if is_v2 else controller, "/..")
            if ".." in own.split("/") or not f"{own}/".startswith(f"{root.rstrip('/')}/"):
                continue
            folder = os.path.normpath(f"{mount_point}/{own.removeprefix(root)}")
            if is_v2:
                folder = folder.removesuffix(f"/{SERVICE_LEAF}")
            parents[controller] = Parent(folder, is_v2)
    return parents


def own_parents() -> dict[str, Parent]:
    try:
        return find_parents(_read("/proc/self/cgroup"), _read("/proc/self/mountinfo"))
    except OSError:
        return {}


def name_for(mark: int, rank: int) -> str:
    """Names a rank's cgroup after the job's marker, so any process can remove what a job left."""
    return f"watchbill-{mark:x}-{rank}"


def remove_for_jobs(marks: Collection[int]) -> None:
    parents, jobs = own_parents(), {f"watchbill-{mark:x}" for mark in marks}
    for controller, parent in parents.items():
        with contextlib.suppress(OSError):
            for name in os.listdir(parent.folder):
                if name.rpartition("-")[0] in jobs:
                    Cgroups(name, {controller: parent}).remove()


class Cgroups:
    """Makes, reads and removes one rank's cgroups."""

    def __init__(self, name: str, parents: dict[str, Parent]) -> None:
        self._name, self._parents = name, parents

    def make(self, cpu: float, memory_bytes: int) -> dict[str, str]:
        """Sets the limits. Returns the procs file of each controller for which that worked."""
        procs_files = {}
        for controller, amount in (("cpu", cpu), ("memory", memory_bytes)):
            if amount and (parent := self._parents.get(controller)):
                with contextlib.suppress(OSError):
                    procs_files[controller] = self._make_one(parent, controller, amount)
        return procs_files

    def _make_one(self, parent: Parent, controller: str, amount: float) -> str:
        folder = f"{parent.folder}/{self._name}"
        if parent.is_v2:
            # Memory first: it fails in a cgroup that holds processes, where cpu alone would
            # succeed and turn that cgroup into the root of a threaded subtree.
            _write(f"{parent.folder}/cgroup.subtree_control", "+memory")
            _write(f"{parent.folder}/cgroup.subtree_control", f"+{controller}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        if controller == "cpu":
            quota = max(round(amount * _CPU_PERIOD), 1000)
            if parent.is_v2:
                _write(f"{folder}/cpu.max", f"{quota} {_CPU_PERIOD}")
            else:
                _write(f"{folder}/cpu.cfs_period_us", _CPU_PERIOD)
                _write(f"{folder}/cpu.cfs_quota_us", quota)
        else:
            _write(f"{folder}/memory.{'max' if parent.is_v2 else 'limit_in_bytes'}", amount)
            with contextlib.suppress(OSError):  # Not every kernel accounts for swap.
                if parent.is_v2:
                    _write(f"{folder}/memory.swap.max", 0)
                else:
                    _write(f"{folder}/memory.memsw.limit_in_bytes", amount)
        # Moving a single thread, which only v1 allows, spares a wait on a machine-wide lock.
        return f"{folder}/{'cgroup.procs' if parent.is_v2 else 'tasks'}"

    def oom_kills(self) -> int:
        if parent := self._parents.get("memory"):
            file = "memory.events" if parent.is_v2 else "memory.oom_control"
            with contextlib.suppress(OSError):
                lines = _read(f"{parent.folder}/{self._name}/{file}").splitlines()
                return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
        return 0

    def remove(self) -> None:
        """Removes the cgroups, and any made inside them, unless they hold processes."""
        for parent in set(self._parents.values()):
            for folder, _, _ in os.walk(f"{parent.folder}/{self._name}", topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def join(procs_file: str) -> None:
    """Moves this process, which must have one thread, into a cgroup."""
    _write(procs_file, 0)


def enforceable() -> set[str]:
    """Returns the controllers that this process's runners will be able to use, found by trying."""
    parents = own_parents()
    if (parent := parents.get("memory")) and parent.is_v2:
        with contextlib.suppress(OSError):
            _move_into_leaf(parent.folder)
    trial = Cgroups(f"watchbill-trial-{os.urandom(8).hex()}", parents)
    try:
        return set(trial.make(cpu=0.01, memory_bytes=2**30))
    finally:
        trial.remove()


def _move_into_leaf(folder: str) -> None:
    """Empties a v2 cgroup that systemd has delegated, if it holds only us and our descendants."""
    if not {"user.delegate", "trusted.delegate"} & set(os.listxattr(folder)):
        return
    members = {int(pid) for pid in _read(f"{folder}/cgroup.procs").split()}
    if members <= {os.getpid(), *(process.pid for process in processes.descendants())}:
        os.makedirs(f"{folder}/{SERVICE_LEAF}", exist_ok=True)
        for pid in members:
            _write(f"{folder}/{SERVICE_LEAF}/cgroup.procs", pid)


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(str(value).encode())
