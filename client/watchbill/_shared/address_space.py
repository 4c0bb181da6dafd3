"""Fits the service and clients under `ulimit -v`, which login nodes set.

That limit counts what is only reserved. glibc reserves 64 MiB for each thread that allocates, up
to eight times a core, and Go and Rust start a thread for each core.
"""

import os
import sys

from watchbill._shared.values import format_memory

if sys.platform == "linux":
    import resource

_ARENAS = 2
_THREADS = "4"
_M_ARENA_MAX = -8
_SIGNS = (
    "cannot allocate memory",
    "out of memory",
    "failed to reserve",
    "failed to map segment",
    "memory allocation of",
    "memoryerror",
    "pthread_create",
)


def limit() -> int | None:
    if sys.platform != "linux":
        return None
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft == resource.RLIM_INFINITY else soft


def _room_for_grpc() -> int:
    """Its threads' stacks, and a little more. It hangs if it cannot start one."""
    threads = min(16, max(4, os.cpu_count() or 1)) + 5
    stack, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return threads * (2 * 2**20 if stack == resource.RLIM_INFINITY else stack) + 96 * 2**20


def economize(spare: int = 0) -> bool:
    """Call it before gRPC starts. False if the limit has no room for gRPC and `spare` bytes."""
    if (most := limit()) is None:
        return True
    import ctypes

    # Unlike the variable, this does not reach nodes. Only glibc has it, and needs it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, _ARENAS)
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    return used + _room_for_grpc() + spare <= most


def thrifty_variables() -> dict[str, str]:
    """For etcd and its installer."""
    if limit() is None:
        return {}
    pools = dict.fromkeys(("GOMAXPROCS", "TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"), _THREADS)
    return {"MALLOC_ARENA_MAX": str(_ARENAS), **pools}


def is_exhausted(output: str) -> bool:
    """Whether a program's output shows that it ran into the limit."""
    return limit() is not None and any(sign in output.lower() for sign in _SIGNS)


def advice() -> str:
    most = limit() or 0
    return (
        f"`ulimit -v` limits each process to {format_memory(most)} of address space, which is too "
        f"little. Raise it to {format_memory(max(4 * 2**30, 2 * most))}, or use another host."
    )
