"""The settings that every batch cluster and queue takes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_validator

from watchbill._shared.toml import Amount, Name, Seconds, Table
from watchbill._shared.values import suggest
from watchbill_server.drivers.common import PLAIN_VALUE, Argv, OneOrList, RunnerOptions

PLACEHOLDER = re.compile(r"\{(\w*)\}")

_PLACEHOLDERS = (
    *("partition", "account", "qos", "size", "per_host", "hosts", "minutes", "seconds"),
    *("cpus", "total_cpus", "memory_mb", "memory_mb_per_cpu", "memory_mb_per_host"),
    *("gpus", "gpus_per_cpu", "gpus_per_host", "total_gpus"),
)


def _plain(value: str) -> str:
    if value.strip() and not PLAIN_VALUE.fullmatch(value.strip()):
        raise ValueError(f"{value[:100]!r} cannot be used; write letters, digits and _.:+@/-")
    return value.strip()


def _directive(text: str, placeholders: Collection[str]) -> str:
    text = re.sub(r"^\s*#(SBATCH|\$)", "", text).strip()
    if text and not (text.startswith("-") and text.isprintable()):
        raise ValueError(f"{text[:100]!r} is not a directive; write one line that starts with '-'")
    for name in PLACEHOLDER.findall(text):
        if name not in placeholders:
            raise ValueError(f"there is no placeholder {{{name}}}; {suggest(name, placeholders)}")
    return text


def _absolute(path: Path) -> Path:
    if not path.expanduser().is_absolute():
        raise ValueError("give a full path, which is the same on the compute hosts")
    return path.expanduser()


Plain = Annotated[str, AfterValidator(_plain)]
Directive = Annotated[str, AfterValidator(lambda text: _directive(text, _PLACEHOLDERS))]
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
    reserved_flags: ClassVar[tuple[str, ...]] = ()
    """Flags that are refused, since they would hide a job from the driver or make it several."""

    partition: Plain | None = None
    account: Plain = ""
    qos: Plain = ""
    submit_args: Argv = Field(default_factory=list, repr=False)
    directives: dict[str, Directive] = Field(default_factory=dict)
    extra_directives: _Directives = Field(default_factory=list)
    resources: dict[Name, _Resource] = Field(default_factory=dict)
    preemptible: _Directives | None = None

    @field_validator("directives")
    @classmethod
    def _check_names(cls, directives: dict[str, str]) -> dict[str, str]:
        for name in directives.keys() - cls.directive_names:
            raise ValueError(
                f"there is no directive {name!r}; {suggest(name, cls.directive_names)} "
                "(new ones go in extra_directives)"
            )
        return directives

    @field_validator("submit_args", "directives", "extra_directives", "resources", "preemptible")
    @classmethod
    def _check_flags(cls, value: Any) -> Any:
        for text in value.values() if isinstance(value, dict) else value or ():
            if (flag := re.split("[ =]", text)[0]) in cls.reserved_flags:
                raise ValueError(f"watchbill could not keep track of jobs with {flag}; remove it")
        return value

    @field_validator("preemptible", mode="before")
    @classmethod
    def _take_yes_or_no(cls, value: Any) -> Any:
        return ([] if value else None) if isinstance(value, bool) else value

    def partition_for(self, queue: str) -> str:
        """Names the scheduler's partition for a queue. Empty for the scheduler's default."""
        if self.partition is None:
            return "" if queue == "default" else queue
        return self.partition
