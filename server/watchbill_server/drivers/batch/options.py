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
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    poll_interval: Seconds = 5
    command_timeout: Seconds = 60
    settle_time: Seconds = 60
    submit_rate: Amount = 10
    submit_burst: Annotated[int, Field(gt=0)] = 50


class BatchQueueOptions(RunnerOptions):
    directive_names: ClassVar[tuple[str, ...]] = ()
    directive_prefix: ClassVar[str] = ""

    partition: Annotated[str, AfterValidator(_partitions)] | None = None
    account: Plain = ""
    qos: Plain = ""
    submit_args: Argv = Field(default_factory=list, repr=False)
    directives: dict[str, Directive] = Field(default_factory=dict)
    extra_directives: _Directives = Field(default_factory=list)
    resources: dict[Name, _Resource] = Field(default_factory=dict)
    preemptible: _Directives | None = None
    allow_directives: bool = True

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
