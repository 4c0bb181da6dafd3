"""The table of a template's fields, which the clients, the command line and the service share."""

import contextlib
import dataclasses
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from watchbill._convert import arguments, health_checks, update_policy
from watchbill._convert.arguments import PathText, Seconds, checked
from watchbill._errors import InvalidArgumentError
from watchbill._results import HealthCheck, Template
from watchbill._shared.exported_env import exportable
from watchbill._shared.values import format_memory, parse_amount, parse_memory, suggest

COMMAND_BYTES = 120 * 2**10
"""A command."""
ENV_BYTES = 120 * 2**10
"""`env`, in a template and again in a request."""
CALLER_ENV_BYTES = 256 * 2**10
"""The variables of `pass_env` and `export_env`, together."""
SCRIPT_LINES = 256
"""Lines in each of `init`, `setup` and `directives`."""
SCRIPT_BYTES = 32 * 2**10
"""The text of each of `init`, `setup` and `directives`."""
PATH_BYTES = 4096
"""Each of `cwd` and `log`."""
SITE_SETTING_BYTES = 32 * 2**10
"""Each of `image`, `account`, `qos`, `preferred_hosts` and `resources`."""
CPUS_PER_NODE = 100_000
"""CPUs for a node."""
GPUS_PER_NODE = 1024
"""GPUs for a node."""
DRAIN_SECONDS = 86400
"""`drain`."""
STOP_GRACE_SECONDS = 86400
"""`stop_grace`."""
RESTARTS = 10_000
"""`max_restarts`."""
DRAIN_HELP = "How long it is out of the ready lists before it gets TERM, such as 30s."
HEALTH_HELP = (
    "Go on checking once it is ready: true, tcp, http:/path, grpc or exec:COMMAND, "
    "then any settings, as in http:/healthz,every=5s,unlist_after=2."
)
READY_HELP = (
    "When it counts as ready: tcp, http:/path, grpc, self or started. "
    "Default: tcp if the command or env uses the port or address, else started."
)


class NodeOptions(TypedDict, total=False):
    """How to start a node: the `**options` of `request_worker`, `workers` and the like.

    What is left out, or None, comes from the app's template. A duration is seconds, a `timedelta`,
    or text such as `"90m"`.
    """

    cpu: float | str | None
    memory_bytes: int | str | None
    gpus: int | None
    gpu_type: str | None
    walltime: Seconds | None
    queue: str | None
    command: Sequence[PathText | int] | None
    env: Mapping[str, str] | None
    cwd: PathText | None
    preferred_cwd: PathText | None
    ready: str | None
    account: str | None
    qos: str | None
    preferred_hosts: Sequence[str] | str | None
    preemptible: bool | None
    resources: Mapping[str, str | float] | None
    image: str | None
    log: PathText | None
    init: Sequence[str] | str | None
    setup: Sequence[str] | str | None
    pass_env: Sequence[str] | str | None
    export_env: bool | None
    directives: Sequence[str] | str | None
    skip_directives: Sequence[str] | str | None
    labels: Mapping[str, str | float] | None
    health: bool | str | Mapping[str, Any] | HealthCheck | None
    drain: Seconds | None
    port: int | None
    warn: str | None
    restart_on: Sequence[str] | str | None
    max_restarts: int | None
    stop_grace: Seconds | None
    pack: bool | None


class Access(enum.Enum):
    """The scope that a caller needs for a field."""

    ALLOCATE = "allocate gives it, and read sees it"
    LAUNCH = "launch gives it, and read sees it"
    SECRET = "launch gives it and sees it"


@dataclasses.dataclass(frozen=True)
class Flag:
    """A field's option of `watchbill request`."""

    name: str
    metavar: str
    help: str
    example: str = ""
    """For a map: one NAME=VALUE."""


@dataclasses.dataclass(frozen=True)
class Field:
    """How a field is read, limited and compared. Each default is the cautious one."""

    parse: Callable[[Any], Any]
    """Turns a caller's value into the proto's. Raises ValueError with a hint."""
    access: Access = Access.SECRET
    flag: Flag | None = None
    key: str | None = ""
    """Its key in app.toml, if that is not its name. None if it has none."""
    max_bytes: int = SITE_SETTING_BYTES
    """For all of its text together."""
    limit: tuple[int, str] | None = None
    """The highest number, or the most items, with the unit."""
    printable: bool = True
    """Whether its text must be one printable line, as on a scheduler's command line."""
    restarts: bool = True
    """Whether an app's nodes are replaced when it changes."""
    slot_must_match: bool = True
    """Whether a warm slot takes a node only if its own job was submitted with the same value."""
    appends: bool = False
    """Whether a request's list follows the stored template's, rather than replaces it."""
    shown: bool = True
    """Whether `describe` and `--dry-run` list it with the template. A secret is never listed."""


def _for_command(parse: Callable[[Any], Any], access: Access, **rest: Any) -> Field:
    """Returns a field that only the runner gets. No scheduler sees it, so any warm slot fits."""
    rest.setdefault("shown", False)
    return Field(parse, access, printable=False, slot_must_match=False, **rest)


FIELDS: dict[str, Field] = {
    "cpu": Field(
        parse_amount,
        Access.ALLOCATE,
        Flag("--cpu", "X", "CPUs for each, such as 0.5."),
        limit=(CPUS_PER_NODE, "CPUs"),
        slot_must_match=False,
    ),
    "memory_bytes": Field(
        parse_memory,
        Access.ALLOCATE,
        Flag("--memory", "SIZE", "Memory for each, such as 1GiB."),
        key="memory",
        slot_must_match=False,
    ),
    "gpus": Field(
        arguments.whole_number(0),
        Access.ALLOCATE,
        Flag("--gpus", "N", "GPUs for each."),
        limit=(GPUS_PER_NODE, "GPUs"),
    ),
    "gpu_type": Field(
        arguments.trimmed,
        Access.ALLOCATE,
        Flag("--gpu-type", "TEXT", "The type of those GPUs, such as a100."),
    ),
    "walltime": Field(
        arguments.walltime,
        Access.ALLOCATE,
        Flag("--walltime", "DURATION", "How long each may run, such as 30m."),
        slot_must_match=False,
    ),
    "queue": Field(
        arguments.trimmed,
        Access.ALLOCATE,
        Flag("--queue", "CLUSTER/QUEUE", "Where to run. Default: the service's default queue."),
        shown=False,
        slot_must_match=False,
    ),
    "pack": Field(
        arguments.boolean,
        Access.ALLOCATE,
        Flag("--pack", "", "Share a few of the queue's jobs, rather than have one each."),
        slot_must_match=False,
    ),
    "account": Field(
        arguments.trimmed,
        Access.ALLOCATE,
        Flag("--account", "TEXT", "The account that the scheduler charges."),
    ),
    "qos": Field(
        arguments.trimmed,
        Access.ALLOCATE,
        Flag("--qos", "TEXT", "The scheduler's quality of service."),
    ),
    "preferred_hosts": Field(
        arguments.host_names,
        Access.ALLOCATE,
        Flag("--prefer-host", "HOST", "A host to run on if it has room. No worker waits for it."),
        slot_must_match=False,
    ),
    "preemptible": Field(
        arguments.boolean,
        Access.ALLOCATE,
        Flag(
            "--preemptible/--no-preemptible",
            "",
            "Whether the scheduler may end them for other work.",
        ),
    ),
    "resources": Field(
        arguments.scalar_map,
        Access.ALLOCATE,
        Flag(
            "--resource",
            "NAME=VALUE",
            "A further need, from those that the queue allows.",
            example="constraint=avx512",
        ),
    ),
    "image": Field(
        arguments.trimmed,
        Access.LAUNCH,
        Flag("--image", "TEXT", "The container image, where nodes run in one."),
    ),
    "directives": Field(
        arguments.shell_lines,
        Access.LAUNCH,
        Flag("--directive", "TEXT", "A line for the job's header, such as --constraint=ib."),
        limit=(SCRIPT_LINES, "lines"),
        appends=True,
    ),
    "skip_directives": Field(
        arguments.shell_lines,
        Access.LAUNCH,
        Flag("--skip-directive", "TEXT", "Leaves out the header's lines that contain this."),
        limit=(SCRIPT_LINES, "lines"),
        appends=True,
    ),
    "command": _for_command(arguments.command, Access.LAUNCH, max_bytes=COMMAND_BYTES, shown=True),
    "ready": _for_command(
        arguments.ready_check,
        Access.ALLOCATE,
        flag=Flag("--ready", "CHECK", READY_HELP),
    ),
    "health": _for_command(
        health_checks.parse,
        Access.ALLOCATE,
        flag=Flag("--health", "CHECK", HEALTH_HELP),
        shown=True,
    ),
    "drain": _for_command(
        arguments.duration,
        Access.ALLOCATE,
        flag=Flag("--drain", "DURATION", DRAIN_HELP),
        limit=(DRAIN_SECONDS, "seconds"),
        shown=True,
    ),
    "warn": _for_command(
        arguments.warning,
        Access.ALLOCATE,
        flag=Flag("--warn", "SIGNAL@TIME", "A signal before its time is up, such as USR1@5m."),
        shown=True,
    ),
    "restart_on": _for_command(
        arguments.restart_causes,
        Access.ALLOCATE,
        flag=Flag(
            "--restart-on",
            "CAUSE,...",
            "Queue it again after walltime, preempted, host_failed or failed.",
        ),
        shown=True,
    ),
    "max_restarts": _for_command(
        arguments.whole_number(0, RESTARTS),
        Access.ALLOCATE,
        flag=Flag("--max-restarts", "N", "How often it is queued again. Default: 10."),
        shown=True,
    ),
    "stop_grace": Field(
        arguments.duration,
        Access.ALLOCATE,
        Flag("--stop-grace", "DURATION", "The time from TERM to KILL, such as 2m."),
        limit=(STOP_GRACE_SECONDS, "seconds"),
    ),
    "port": _for_command(
        arguments.whole_number(1, 65535),
        Access.LAUNCH,
        flag=Flag("--port", "N", "The port of a program that cannot be told its {port}."),
        shown=True,
    ),
    "labels": _for_command(
        arguments.scalar_map,
        Access.ALLOCATE,
        flag=Flag("--label", "NAME=VALUE", "A label for its members.", example="version=v2"),
        shown=True,
    ),
    "env": _for_command(
        arguments.text_map,
        Access.SECRET,
        flag=Flag(
            "--env",
            "NAME[=VALUE]",
            "A variable for the command. NAME alone passes this shell's value.",
            example="OMP_NUM_THREADS=1",
        ),
        max_bytes=ENV_BYTES,
    ),
    "pass_env": _for_command(arguments.variable_names, Access.LAUNCH, appends=True),
    "export_env": _for_command(
        arguments.boolean,
        Access.LAUNCH,
        flag=Flag(
            "--export-env/--no-export-env", "", "Whether the command gets this shell's variables."
        ),
    ),
    "caller_env": _for_command(dict, Access.SECRET, key=None, max_bytes=CALLER_ENV_BYTES),
    "cwd": _for_command(
        arguments.path,
        Access.LAUNCH,
        flag=Flag("--cwd", "FOLDER", "The command's working folder, on the worker's host."),
        max_bytes=PATH_BYTES,
    ),
    "preferred_cwd": _for_command(
        arguments.path, Access.LAUNCH, key=None, max_bytes=PATH_BYTES, restarts=False
    ),
    "log": _for_command(
        arguments.file_path,
        Access.LAUNCH,
        flag=Flag("--log", "FILE", "A file for the output, such as 'logs/{wb:node_id}.log'."),
        max_bytes=PATH_BYTES,
        shown=True,
    ),
    "init": _for_command(
        arguments.shell_lines,
        Access.LAUNCH,
        flag=Flag("--init", "LINE", "A shell line that prepares the host, in a shell of its own."),
        max_bytes=SCRIPT_BYTES,
        limit=(SCRIPT_LINES, "lines"),
        appends=True,
    ),
    "setup": _for_command(
        arguments.shell_lines,
        Access.LAUNCH,
        flag=Flag("--setup", "LINE", "A shell line that runs before the command, in its shell."),
        max_bytes=SCRIPT_BYTES,
        limit=(SCRIPT_LINES, "lines"),
        appends=True,
    ),
    "replace_ahead": _for_command(arguments.duration, Access.ALLOCATE, restarts=False),
    "update": Field(
        update_policy.parse, Access.ALLOCATE, restarts=False, slot_must_match=False, shown=False
    ),
    "count": Field(
        arguments.whole_number(0),
        Access.ALLOCATE,
        restarts=False,
        slot_must_match=False,
        shown=False,
    ),
}
APP_ONLY = frozenset({"count", "update", "replace_ahead"})
"""The fields that only an app's template has, and no request."""


def node_fields(options: object, is_remote: bool = False) -> dict[str, Any]:
    """Checks NodeOptions, and returns them as the fields of a request.

    A caller that `is_remote` from the cluster does not send its folder or its whole environment.
    """
    return _parsed(options, without={*APP_ONLY, "caller_env"}, is_remote=is_remote)


def template_fields(template: object, is_remote: bool = False) -> dict[str, Any]:
    """Checks a Template, or a dict of NodeOptions and APP_ONLY, and returns the proto's fields."""
    if isinstance(template, Template):
        unset: tuple[object, ...] = ("", (), [], {})
        template = {k: v for k, v in dataclasses.asdict(template).items() if v not in unset}
    return _parsed(template, without={"caller_env"}, is_remote=is_remote)


def _parsed(options: object, without: set[str], is_remote: bool) -> dict[str, Any]:
    known = {name: field for name, field in FIELDS.items() if name not in without}
    if not isinstance(options, Mapping):
        raise InvalidArgumentError(f"got {type(options).__name__}; give a Template or a dict")
    fields = {}
    for key, value in options.items():
        if key not in known:
            raise InvalidArgumentError(f"unknown option {key!r}; {suggest(key, known)}")
        if value is not None:
            fields[key] = checked(key, known[key].parse, value)
    if is_remote and fields.get("export_env"):
        raise InvalidArgumentError(
            "export_env: this machine's variables, such as PATH and HOME, would be wrong on the "
            "cluster; pass those that are needed by name, with pass_env or --env NAME"
        )
    if "command" in fields and "preferred_cwd" not in fields and not is_remote:
        # The folder is only a preference, so one that is deleted or unnameable is left out.
        with contextlib.suppress(OSError, ValueError):
            fields["preferred_cwd"] = arguments.text(os.getcwd())
    if values := _from_environment(fields):
        fields["caller_env"] = values
    return fields


def absolute_cwd(cwd: str, base: str | None) -> str:
    """Joins a relative folder to `base`, which a remote caller lacks. The node expands `~`."""
    if cwd.startswith(("/", "~")):
        return cwd
    if base is None:
        raise ValueError(
            f"{cwd!r} would be a folder of this machine, which the cluster does not have; "
            f"give a path there, such as '~/{cwd}'"
        )
    return os.path.abspath(os.path.join(base, cwd))


def _from_environment(fields: Mapping[str, Any]) -> dict[str, bytes]:
    values = exportable(os.environ) if fields.get("export_env") else {}
    for name in fields.get("pass_env", ()):
        if name not in os.environ:
            raise InvalidArgumentError(
                f"pass_env: {name} is not set here; export it first, or leave it out"
            )
        values[name] = os.environ[name]
    encoded = {name: os.fsencode(value) for name, value in values.items()}
    sizes = {name: len(name.encode()) + len(value) + 2 for name, value in encoded.items()}
    if sum(sizes.values()) > CALLER_ENV_BYTES:
        largest = ", ".join(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
        raise InvalidArgumentError(
            f"{'export_env' if fields.get('export_env') else 'pass_env'}: the variables take "
            f"{format_memory(sum(sizes.values()))}, over the limit of "
            f"{format_memory(CALLER_ENV_BYTES)}; unset the largest ({largest}), or pass fewer"
        )
    return encoded
