"""Holds a command's tree to its CPU and memory, where cgroups (v2 or v1) are ours to make."""

import contextlib
import os
from collections.abc import Collection
from typing import NamedTuple

from watchbill.runner.process import processes

# In v2 a cgroup that holds processes cannot hand controllers to its children. So where ours has
# this name, it is the leaf of a delegated cgroup, and the commands' cgroups go beside it.
SERVICE_LEAF = "watchbill"
_CPU_PERIOD = 100_000


class Home(NamedTuple):
    """The folder in which one controller's cgroups are made."""

    folder: str
    is_v2: bool


def find_homes(memberships: str, mounts: str) -> dict[str, Home]:
    """Each controller's home, from a process's `cgroup` and `mountinfo` files."""
    paths = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    homes = {}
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
            homes[controller] = Home(folder, is_v2)
    return homes


def own_homes() -> dict[str, Home]:
    try:
        return find_homes(_read("/proc/self/cgroup"), _read("/proc/self/mountinfo"))
    except OSError:
        return {}


def name_for(mark: int, rank: int) -> str:
    """It follows from the job's mark, so any process can remove what a job has left."""
    return f"watchbill-{mark:x}-{rank}"


def remove_those_of(marks: Collection[int]) -> None:
    homes, jobs = own_homes(), {f"watchbill-{mark:x}" for mark in marks}
    for controller, home in homes.items():
        with contextlib.suppress(OSError):
            for name in os.listdir(home.folder):
                if name.rpartition("-")[0] in jobs:
                    Cgroups(name, {controller: home}).remove()


class Cgroups:
    """One rank's cgroups."""

    def __init__(self, name: str, homes: dict[str, Home]) -> None:
        self._name, self._homes = name, homes

    def make(self, cpu: float, memory_bytes: int) -> dict[str, str]:
        """Returns, for each limit that could be set, the file by which a process joins."""
        doors = {}
        for controller, amount in (("cpu", cpu), ("memory", memory_bytes)):
            if amount and (home := self._homes.get(controller)):
                with contextlib.suppress(OSError):
                    doors[controller] = self._make_one(home, controller, amount)
        return doors

    def _make_one(self, home: Home, controller: str, amount: float) -> str:
        folder = f"{home.folder}/{self._name}"
        if home.is_v2:
            # Memory first: it fails in a cgroup that holds processes, where cpu alone would
            # succeed and turn that cgroup into the root of a threaded subtree.
            _write(f"{home.folder}/cgroup.subtree_control", "+memory")
            _write(f"{home.folder}/cgroup.subtree_control", f"+{controller}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        if controller == "cpu":
            quota = max(round(amount * _CPU_PERIOD), 1000)
            if home.is_v2:
                _write(f"{folder}/cpu.max", f"{quota} {_CPU_PERIOD}")
            else:
                _write(f"{folder}/cpu.cfs_period_us", _CPU_PERIOD)
                _write(f"{folder}/cpu.cfs_quota_us", quota)
        else:
            _write(f"{folder}/memory.{'max' if home.is_v2 else 'limit_in_bytes'}", amount)
            with contextlib.suppress(OSError):  # Not every kernel accounts for swap.
                if home.is_v2:
                    _write(f"{folder}/memory.swap.max", 0)
                else:
                    _write(f"{folder}/memory.memsw.limit_in_bytes", amount)
        # Moving a single thread, which only v1 allows, spares a wait on a machine-wide lock.
        return f"{folder}/{'cgroup.procs' if home.is_v2 else 'tasks'}"

    def oom_kills(self) -> int:
        if home := self._homes.get("memory"):
            file = "memory.events" if home.is_v2 else "memory.oom_control"
            with contextlib.suppress(OSError):
                lines = _read(f"{home.folder}/{self._name}/{file}").splitlines()
                return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
        return 0

    def remove(self) -> None:
        """Removes them, with any that the command made inside, unless they hold processes."""
        for home in set(self._homes.values()):
            for folder, _, _ in os.walk(f"{home.folder}/{self._name}", topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def join(door: str) -> None:
    """Moves this process, which must have one thread, into a cgroup."""
    _write(door, 0)


def enforceable() -> set[str]:
    """The controllers that this process's runners will be able to use, found by trying."""
    homes = own_homes()
    if (home := homes.get("memory")) and home.is_v2:
        with contextlib.suppress(OSError):
            _step_into_leaf(home.folder)
    trial = Cgroups(f"watchbill-trial-{os.urandom(8).hex()}", homes)
    try:
        return set(trial.make(cpu=0.01, memory_bytes=2**30))
    finally:
        trial.remove()


def _step_into_leaf(folder: str) -> None:
    """Empties a v2 cgroup that systemd has delegated, if it holds only us and our descendants."""
    if not {"user.delegate", "trusted.delegate"} & set(os.listxattr(folder)):
        return
    residents = {int(pid) for pid in _read(f"{folder}/cgroup.procs").split()}
    if residents <= {os.getpid(), *(process.pid for process in processes.descendants())}:
        os.makedirs(f"{folder}/{SERVICE_LEAF}", exist_ok=True)
        for pid in residents:
            _write(f"{folder}/{SERVICE_LEAF}/cgroup.procs", pid)


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(str(value).encode())
