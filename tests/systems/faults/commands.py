"""What the workers run. Each command first leaves a mark, which watchbill knows nothing of."""

import os
from typing import NamedTuple

LAST_WORDS = "out of luck"
EXIT_CODE = 3
SWEEP = 3

_WHO = "$$ $PPID ${SLURM_JOB_ID:-none}"
_HEALTHY = 'trap "sleep 0.5; exit" TERM; sleep 86400 & wait'
_SCRIPTS = {
    "healthy": _HEALTHY,
    "kept": _HEALTHY,
    "doomed": f"echo {LAST_WORDS}; exit {EXIT_CODE}",
    "unready": "exec sleep 86400",
    "talking": 'n=0; while sleep 0.1; do echo "$n"; n=$((n + 1)); done',
}


class Mark(NamedTuple):
    request_id: str
    pid: int
    parent: int
    slurm_job: str


def request(folder, request_id):
    """The arguments of a request. Its id begins with the kind of command."""
    kind = kind_of(request_id)
    script = f'echo "$1 {_WHO}" >> "$2"; {_SCRIPTS[kind]}'
    return {
        "request_id": request_id,
        "command": ["sh", "-c", script, "worker", request_id, str(folder / "marks"), "{port}"],
        "ready": "tcp" if kind in ("doomed", "unready") else "started",
        "timeout": 3 if kind == "unready" else None,
    }


def set_request(folder, request_id):
    """The arguments of a set whose rank 1 fails in the first attempt."""
    script = (
        f'echo "$1/$WATCHBILL_RANK/$WATCHBILL_ATTEMPT {_WHO}" >> "$2"; '
        f"[ $WATCHBILL_RANK$WATCHBILL_ATTEMPT = 11 ] && exit {EXIT_CODE}; {_HEALTHY}"
    )
    return {
        "request_id": request_id,
        "command": ["sh", "-c", script, "rank", request_id, str(folder / "marks")],
        **({"restart_on": "failed"} if kind_of(request_id) == "restarted" else {}),
    }


def sweep_request(folder, request_id):
    """The arguments of `SWEEP` short nodes."""
    script = f'echo "$1 {_WHO}" >> "$2"; sleep 0.2'
    command = ["sh", "-c", script, "sweep", f"{request_id}.{{wb:index}}", str(folder / "marks")]
    return {"request_id": request_id, "command": command, "count": SWEEP}


def retried_request(folder, request_id):
    """The arguments of a node that fails in its first attempt, and restarts after any mishap."""
    script = (
        f'echo "$1/0/$WATCHBILL_ATTEMPT {_WHO}" >> "$2"; '
        f"[ $WATCHBILL_ATTEMPT = 1 ] && exit {EXIT_CODE}; {_HEALTHY}"
    )
    return {
        "request_id": request_id,
        "command": ["sh", "-c", script, "retried", request_id, str(folder / "marks")],
        "restart_on": ["failed", "preempted", "host_failed"],
    }


def exec_command(folder):
    script = f'echo "exec-{os.urandom(6).hex()}/$WATCHBILL_RANK {_WHO}" >> "$1"; sleep 0.5'
    return ["sh", "-c", script, "exec", str(folder / "marks")]


def kind_of(request_id):
    return request_id.partition("-")[0]


def marks(folder):
    path = folder / "marks"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    rows = map(str.split, lines)
    return [Mark(name, int(pid), int(parent), job) for name, pid, parent, job in rows]
