"""The settings that every batch cluster and queue takes."""

import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_validator, model_validator

from watchbill._shared.toml import Amount, Name, Seconds, Table
from watchbill._shared.values import suggest
from watchbill_server.drivers.batch import flags
from watchbill_server.drivers.common import PLAIN_VALUE, Argv, OneOrList, RunnerOptions

PLACEHOLDER = re.compile(r"\{(\w*)\}")

PLACEHOLDERS = (
    *("partition", "account", "qos", "size", "per_host", "hosts", "minutes", "seconds"),
    *("cpus", "total_cpus", "memory_mb", "memory_mb_per_cpu", "memory_mb_per_host"),
    *("gpus", "gpus_per_cpu", "gpus_per_host", "total_gpus", "gpu_type"),
    *("chunks", "cpus_per_chunk", "memory_mb_per_chunk", "gpus_per_chunk", "total_memory_mb"),
)
# The submit command overrides these, and a job is followed to another cluster.
_DID_NO_HARM = ("--job-name", "--requeue", "--chdir", "--clusters", "-N", "-r", "-b", "-wd", "-cwd")


def _plain(value: str) -> str:
    if value.strip() and not PLAIN_VALUE.fullmatch(value.strip()):
        raise ValueError(f"{value[:100]!r} cannot be used; write letters, digits and _.:+@/-")
    return value.strip()


def _partitions(value: str) -> str:
    return ",".join(filter(None, map(_plain, value.split(","))))


def _directive(text: str, placeholders: Collection[str]) -> str:
    text = flags.without_prefix(text)
    if text and not (text.startswith("-") and text.isprintable()):
        raise ValueError(f"{text[:100]!r} is not a directive; write one line that starts with '-'")
    for name in PLACEHOLDER.findall(text):
        if name not in placeholders:
            raise ValueError(f"there is no placeholder {{{name}}}; {suggest(name, placeholders)}")
    return text


def _worked_in_0_1_0(flag: flags.Flag, *, is_first: bool) -> bool:
    """That release saw only a line's first flag, spelt plainly. Such configs must still load."""
    written = flag.words[0].partition("=")[0]
    is_plain = written == flag.name or len(written) == 2
    return flag.name in _DID_NO_HARM and not (is_first and is_plain)


def _absolute(path: Path) -> Path:
    if not path.expanduser().is_absolute():
        raise ValueError("give a full path, which is the same on the compute hosts")
    return path.expanduser()


Plain = Annotated[str, AfterValidator(_plain)]
Directive = Annotated[str, AfterValidator(lambda text: _directive(text, PLACEHOLDERS))]
_Directives = Annotated[list[Directive], OneOrList]
_Resource = Annotated[str, Field(min_length=1), AfterValidator(lambda t: _directive(t, ["value"]))]


class BatchOptions(Table):
    folder: Annotated[Path, AfterValidator(_absolute)] | None = None
    """A full path that the compute hosts share with the service. Jobs start in its private
    subfolder `watchbill-jobs`, and keep their files there. If unset, it is in the state folder.
    Give all replicas the same one, or a replica that takes over cannot read jobs' output, and
    their files stay until the first replica leads again."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Variables for the scheduler's commands and for jobs, such as `SLURM_CONF` or `SGE_ROOT`.
    Users are not shown them."""
    poll_interval: Seconds = 5
    """The time between status queries, whatever the number of jobs. It doubles while queries
    fail, up to 30 s. Nodes start and report without waiting for a query."""
    command_timeout: Seconds = 60
    """How long a scheduler's command may take. It is then killed, and its outcome counts as
    unknown."""
    settle_time: Seconds = 60
    """How long the service looks for a job whose submit had no clear answer, before it submits
    another."""
    submit_rate: Amount = 10
    """The most jobs to submit in a second, once the burst is used up. Each node or set is one
    job: watchbill uses no job arrays."""
    submit_burst: Annotated[int, Field(gt=0)] = 50
    """How many jobs may be submitted at once, before `submit_rate` applies."""


class BatchQueueOptions(RunnerOptions):
    """The settings of a queue on a batch scheduler.

    Flags that would hide a job from watchbill, such as those for its name, its folder or an array,
    are refused. Directives and `submit_args` take these placeholders. Amounts are rounded up, and
    memory is in MiB.

    - `{partition}`, `{account}`, `{qos}`: the request's, or else the queue's.
    - `{size}`, `{per_host}`, `{hosts}`: the number of ranks, of ranks on a host, and of hosts. A
      set with no `per_host` has only `{size}`, though in `directives.hosts` its `{hosts}` is
      `1-SIZE`.
    - `{cpus}`, `{memory_mb}`, `{gpus}`: for one rank.
    - `{total_cpus}`, `{total_memory_mb}`, `{total_gpus}`: for the whole job.
    - `{memory_mb_per_cpu}`, `{gpus_per_cpu}`: for one CPU. The second may be a fraction.
    - `{memory_mb_per_host}`, `{gpus_per_host}`: for one host.
    - `{chunks}`, `{cpus_per_chunk}`, `{memory_mb_per_chunk}`, `{gpus_per_chunk}`: a chunk is one
      host's ranks, or one rank in a set with no `per_host`.
    - `{gpu_type}`: the request's. The request is refused if no line of the job would ask for it.
    - `{minutes}`, `{seconds}`: the walltime.
    """

    directive_names: ClassVar[tuple[str, ...]] = ()
    directive_prefix: ClassVar[str] = ""

    partition: Annotated[str, AfterValidator(_partitions)] | None = None
    """The scheduler's partition or queue, or several with commas between. If unset, it is this
    queue's name. With `""`, or in a queue named `default`, the scheduler chooses."""
    account: Plain = ""
    """The account for requests that name none. It may hold letters, digits and `_.:+@/-`."""
    qos: Plain = ""
    """The QoS for requests that name none. It may hold the same characters as `account`."""
    submit_args: Argv = Field(default_factory=list, repr=False)
    """Further arguments of the submit command, for a site that looks there. Users see them only
    in a dry run."""
    directives: dict[str, Directive] = Field(default_factory=dict)
    """Replaces watchbill's own directives by name, or drops one with `""`. A directive that you
    write is in every job that has values for its placeholders, but `gpus` only in jobs with
    GPUs. A request is refused if it gives an `account`, `qos` or `gpus` whose directive is
    dropped, or if the header would give it less than it asks for."""
    extra_directives: _Directives = Field(default_factory=list)
    """Further directives for every job. One is left out of a job that has no value for a
    placeholder in it. A fixed number of CPUs, memory or time applies to requests that give none;
    one CPU counts as none."""
    resources: dict[Name, _Resource] = Field(default_factory=dict)
    """The further resources that a request may name, each with its directive. `{value}` stands
    for the request's value."""
    preemptible: _Directives | None = None
    """The directives that make a job preemptible, or `true` if the queue's jobs already are. If
    unset, preemptible requests are refused."""
    allow_directives: bool = True
    """Whether a request may add directives of its own, or skip any."""

    @field_validator("directives")
    @classmethod
    def _check_names(cls, directives: dict[str, str]) -> dict[str, str]:
        for name in directives.keys() - cls.directive_names:
            raise ValueError(
                f"there is no directive {name!r}; {suggest(name, cls.directive_names)} "
                "(new ones go in extra_directives)"
            )
        return directives

    @model_validator(mode="after")
    def _check_flags(self) -> "BatchQueueOptions":
        lines = {
            "submit_args": [shlex.join(self.submit_args)],
            "directives": list(self.directives.values()),
            "extra_directives": self.extra_directives,
            "resources": list(self.resources.values()),
            "preemptible": self.preemptible or [],
        }
        for key, line in ((name, one) for name in lines for one in lines[name]):
            try:
                found = self.flags_in(line)
            except ValueError:
                raise ValueError(f"{key}: {line[:100]!r} has an open quote; close it") from None
            for flag in found:
                is_first = key == "submit_args" or flag is found[0]
                if flag.kind == flags.RESERVED and not _worked_in_0_1_0(flag, is_first=is_first):
                    raise ValueError(
                        f"{key}: watchbill could not keep track of jobs with {flag.name}; remove it"
                    )
        return self

    @field_validator("preemptible", mode="before")
    @classmethod
    def _take_yes_or_no(cls, value: Any) -> Any:
        return ([] if value else None) if isinstance(value, bool) else value

    def read_flags(self, words: Iterable[str]) -> list[flags.Flag]:
        raise NotImplementedError

    def flags_in(self, line: str) -> list[flags.Flag]:
        return self.read_flags(flags.words_of(line))

    def places_gpu_type(self) -> bool:
        """Whether the queue's own directives say where a GPU's type goes."""
        lines = (*self.directives.values(), *self.extra_directives, *self.submit_args)
        return any("{gpu_type}" in line for line in lines)

    def partition_for(self, queue: str) -> str:
        """Names a queue's partitions, with commas between. Empty for the scheduler's default."""
        if self.partition is None:
            return "" if queue == "default" else queue
        return self.partition
