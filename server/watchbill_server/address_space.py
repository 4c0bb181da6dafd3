"""Fits the service under `ulimit -v`, which login nodes set.

That limit counts what is only reserved. glibc reserves 64 MiB for each thread that allocates, up
to eight times a core, and Go and Rust start a thread for each core.
"""

import ctypes
import resource

from watchbill._values import format_memory

_LEAST = 2**30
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
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft == resource.RLIM_INFINITY else soft


def economize() -> bool:
    """Call it before any thread starts. False if the limit is too low even so."""
    if (most := limit()) is None:
        return True
    # Unlike the variable, this does not reach nodes. Only glibc has it, and needs it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, _ARENAS)
    return most >= _LEAST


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
