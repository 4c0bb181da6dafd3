"""Chooses the variables that `export_env` takes from the caller to a node."""

import fnmatch
import re
from collections.abc import Mapping

_OF_HOST = """
    HOST HOSTNAME HOSTTYPE MACHTYPE OSTYPE TMPDIR TMP TEMP XDG_RUNTIME_DIR KRB5CCNAME
    DBUS_SESSION_BUS_ADDRESS INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET SYSTEMD_EXEC_PID
    APPTAINER_CONTAINER APPTAINER_NAME SINGULARITY_CONTAINER SINGULARITY_NAME
"""
_OF_JOB = """
    WATCHBILL_* SLURM_* SLURMD_* SRUN_* PMI_* PMIX_* OMPI_COMM_WORLD_*
    SGE_* NSLOTS NHOSTS NQUEUES PE_HOSTFILE PBS_* LSB_* KUBERNETES_SERVICE_*
    KUBERNETES_PORT* JOB_COMPLETION_INDEX
    CONTAINER_ID NM_* LOCAL_DIRS LOG_DIRS HADOOP_TOKEN_FILE_LOCATION
    CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
    GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
"""
# Outside a batch job, these plain names are the user's own.
_OF_BATCH_JOB = frozenset(
    {"ENVIRONMENT", "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "PE", "QUEUE", "REQUEST", "REQNAME"}
    | {"RESTARTED", "ARC"}
)
_OF_TERMINAL = """
    _ PWD OLDPWD SHLVL PS1 PS2 PROMPT_COMMAND TERM TERMCAP TERM_* COLORTERM COLUMNS LINES TTY
    GPG_TTY SSH_* DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOWID XDG_SESSION_* XDG_SEAT XDG_VTNR
    TMUX TMUX_PANE STY WINDOW VSCODE_*
"""
_LEFT_BEHIND = re.compile(
    "|".join(map(fnmatch.translate, (_OF_HOST + _OF_JOB + _OF_TERMINAL).split()))
)


def exportable(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` without what describes its host, job or terminal, or has no printable name."""
    in_job = env.get("ENVIRONMENT") == "BATCH" or "SGE_TASK_ID" in env
    return {
        name: value
        for name, value in env.items()
        if name
        and name.isprintable()
        and not _LEFT_BEHIND.match(name)
        and not (in_job and name in _OF_BATCH_JOB)
    }
