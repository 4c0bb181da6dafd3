"""Tells which batch schedulers have their commands on PATH."""

import shutil

TITLES = {"slurm": "Slurm", "gridengine": "Grid Engine", "pbs": "PBS", "torque": "Torque"}
"""By driver, in order of preference."""
# Other schedulers have a qsub too.
_COMMANDS = {
    "slurm": ("sbatch", "sinfo"),
    "gridengine": ("qsub", "qconf"),
    "pbs": ("qsub", "pbs_rstat"),
    "torque": ("qsub", "qchkpt"),
}


def installed() -> list[str]:
    return [driver for driver in TITLES if all(map(shutil.which, _COMMANDS[driver]))]


def how_to_start() -> str:
    """Names the command that starts a service here, for use in a hint."""
    if found := installed():
        return (
            f"`watchbill start`, which runs nodes on {TITLES[found[0]]} "
            "(plain `watchbill serve` runs them on this machine)"
        )
    return "`watchbill start` or `watchbill serve`"
