"""Fits the service, runners and clients under `ulimit -v`, which login nodes set.

That limit counts what is only reserved. glibc reserves 64 MiB for each thread that allocates, up
to eight times a core, and Go and Rust start a thread for each core.
"""

import os
import sys

if sys.platform == "linux":
    import resource

_ARENAS = 2
_THREADS = "4"
_M_ARENA_MAX = -8
_ERRORS = (
    "cannot allocate memory",
    "out of memory",
    "failed to reserve",
    "failed to map segment",
    "memory allocation of",
    "memoryerror",
    "pthread_create",
)


def limit() -> int | None:
    """Returns the limit in bytes, or None if there is none."""
    if sys.platform != "linux":
        return None
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft == resource.RLIM_INFINITY else soft


def _room_for_grpc() -> int:
    """Returns the bytes that gRPC's threads need. gRPC hangs if it cannot start one."""
    threads = min(16, max(4, os.cpu_count() or 1)) + 5
    stack, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return threads * (2 * 2**20 if stack == resource.RLIM_INFINITY else stack) + 96 * 2**20


def economize(spare: int = 0) -> bool:
    """Caps malloc's arenas, and returns whether the limit has room for gRPC and `spare` bytes.

    Call it before gRPC starts. Unlike MALLOC_ARENA_MAX, the cap does not outlast an exec.
    """
    if (most := limit()) is None:
        return True
    import ctypes

    # Only glibc has mallopt, and needs it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, _ARENAS)
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    return used + _room_for_grpc() + spare <= most


def thrifty_variables() -> dict[str, str]:
    """Returns the variables that make etcd and its installer reserve less."""
    if limit() is None:
        return {}
    pools = dict.fromkeys(("GOMAXPROCS", "TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"), _THREADS)
    return {"MALLOC_ARENA_MAX": str(_ARENAS), **pools}


def is_exhausted(output: str) -> bool:
    """Whether a program's output shows that it ran into the limit."""
    return limit() is not None and any(error in output.lower() for error in _ERRORS)


def advice() -> str:
    most = limit() or 0
    return (
        f"`ulimit -v` limits each process to {most // 2**20} MiB of address space, which is too "
        f"little. Raise it to {max(4, 2 * most / 2**30):.3g} GiB, or use another host."
    )
