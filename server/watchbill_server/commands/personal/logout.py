"""Warns where the system would end a background process when its user logs out."""

import contextlib
import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

_FOLDERS = ("usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd")
_YES = ("1", "yes", "y", "true", "t", "on")


def logout_warning(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> str:
    of_grid_engine = environ.get("SGE_TASK_ID") and environ.get("JOB_ID")
    if job := environ.get("SLURM_JOB_ID") or environ.get("PBS_JOBID") or of_grid_engine:
        return f"The service ends with the job {job}, in which it was started. Nodes run on."
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return ""
    cgroups = _read(root / "proc/self/cgroup")
    if re.search(r"/user@\d+\.service/", cgroups):
        if not os.path.exists(root / "var/lib/systemd/linger" / user):
            return (
                "The service will end when you log out, since lingering is off. "
                "Run `loginctl enable-linger` to keep it."
            )
    elif re.search(r"/session-\w+\.scope", cgroups) and _kills(_logind_settings(root), user):
        return (
            "The service will end when you log out, since this machine has KillUserProcesses on. "
            "To keep it, run `watchbill stop`, `loginctl enable-linger` and "
            "`systemd-run --user --scope watchbill start`."
        )
    return ""


def _kills(settings: Mapping[str, str], user: str) -> bool:
    """Applies the rules of logind.conf(5)."""
    only = settings.get("KillOnlyUsers", "").split()
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    return user in only if only else settings.get("KillUserProcesses", "").lower() in _YES


def _logind_settings(root: Path) -> dict[str, str]:
    main = ""
    drop_ins: dict[str, Path] = {}
    for folder in _FOLDERS:
        main = _read(root / folder / "logind.conf") or main
        with contextlib.suppress(OSError):
            drop_ins |= {one.name: one for one in (root / folder).glob("logind.conf.d/*.conf")}
    text = "\n".join([main, *(_read(drop_ins[name]) for name in sorted(drop_ins))])
    # The main file shows the default of this build of systemd as a comment.
    default = re.findall(r"(?m)^#(KillUserProcesses)=(\w+)", main)
    return dict(default + re.findall(r"(?m)^[ \t]*(Kill\w+)[ \t]*=[ \t]*(.*?)\s*?$", text))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""
