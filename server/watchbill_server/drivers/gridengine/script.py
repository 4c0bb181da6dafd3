"""Builds a job's qsub command and script. Nothing here does I/O."""

import re
import shlex
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, model_validator

from watchbill_server.drivers import Job, RefusedError, Rendering, common
from watchbill_server.drivers.batch import header, scripts
from watchbill_server.drivers.batch.flags import Flag
from watchbill_server.drivers.batch.options import BatchQueueOptions, Plain
from watchbill_server.drivers.gridengine import flags

# A comma would start another resource.
_RESOURCE_VALUE = re.compile(r"[\w*][\w.:+@/|*-]*", re.ASCII)

# With -notify, every process gets USR1 before a suspension and USR2 before KILL. Only this shell
# traps them, and turns USR2 into TERM. Status 99 would run the job again, and 100 set state E.
_SUPERVISION = """\
wb_note() {{ [ -n "$wb_first" ] || printf '%s\\n' "$@" >>{notes}."$JOB_ID"; }}
wb_start() {{ trap '' USR2; exec "$@"; }}
wb_warned() {{
  trap '' USR2 TERM
  wb_note "warned=$SECONDS" {walltime} "$(grep -s ^h_vmem= "$SGE_JOB_SPOOL_DIR/config")"
  wb_stop=${{wb_own-}}
  exit 143
}}
wb_finish() {{
  status=$?
  trap '' USR2 TERM
  kill ${{wb_stop:-$(jobs -p)}} 2>/dev/null
  until wait; do :; done
  wb_note "status=$status"
  exit $((status == 99 || status == 100 ? 1 : status))
}}
trap '' USR1
trap wb_warned USR2
trap 'trap "" USR2 TERM; exit 143' TERM
trap wb_finish EXIT"""

# The job's own h_rt counts, or else its queue's. Only the first host's copy began with the job.
_DEADLINE = """\
wb_h_rt() { PATH=$SGE_BINARY_PATH:$PATH timeout 5 qstat "${@:2}" 2>/dev/null | grep "$1.*h_rt="; }
[ -n "$wb_first" ] || export WATCHBILL_DEADLINE=$({
  wb_h_rt '^hard resource_list:' -j "$JOB_ID" || wb_h_rt qf: -F h_rt -q "$QUEUE@$HOSTNAME"
} | sed -n 's/.*h_rt=\\([0-9:]*\\).*/\\1/p' | awk -F: -v began=$(($(date +%s) - SECONDS)) 'NR == 1 {
  for (i = NF; i > 0; i--) s += $i * (NF - i < 3 ? 60 ^ (NF - i) : 86400)
  if (s && s < 1e9) printf "%.0f", began + s
}')"""

# The first host is this one. Each of the others runs a copy of this script, told its ranks.
# Those get their own warnings, and ending their qrsh would cut their grace short.
_SPREADING = """\
if [ -n "$wb_first" ]; then
  wb_start {runner} --rank "$wb_first" --ranks "$wb_count" &
  wait $!
  exit
fi
rank=0 parts=0
while read -r host slots _; do
  count=$((slots / {cpus} < {size} - rank ? slots / {cpus} : {size} - rank))
  [ $count -gt 0 ] || continue
  if [ $rank -gt 0 ]; then
    wb_start qrsh -inherit -nostdin "$host" /bin/bash {copy} $rank $count &
  else
    wb_start {runner} --ranks $count &
    wb_own=$!
  fi
  rank=$((rank + count)) parts=$((parts + 1))
done <"$PE_HOSTFILE"
if [ $rank -lt {size} ]; then
  echo "watchbill: the slots of the parallel environment $PE hold $rank of {size} ranks" >&2
  exit 1
fi
for ((; parts > 0; parts--)); do wait -n || exit; done"""


class GridEngineQueueOptions(BatchQueueOptions):
    """The settings of a queue on Grid Engine.

    These are the names for `directives`, with their defaults.

    - `verify`: `-w e`, which refuses a job that could never run.
    - `partition`, `account`: `-q {partition}`, `-A {account}`.
    - `qos`: none, so a QoS is refused.
    - `cpu`: `-pe ENVIRONMENT SLOTS`.
    - `memory`: `-l RESOURCE={memory_mb_per_cpu}M`.
    - `gpus`: `-l RESOURCE={gpus_per_cpu}`. Use `{total_gpus}` for a resource that is counted by the
      job.
    - `walltime`: `-l h_rt={seconds}`.

    A resource's value may also hold `|` and `*`.
    """

    directive_names = ("verify", "partition", "account", "qos", "cpu", "memory", "gpus", "walltime")
    directive_prefix = "#$"

    parallel_environment: Plain = "smp"
    """The parallel environment that gives several slots on one host. It is used for more than
    one CPU, and for sets."""
    spread_environment: Plain = ""
    """A parallel environment that gives slots on any hosts. If set, it is used for sets of
    one-CPU ranks with no `per_host`."""
    per_host_environments: dict[Annotated[int, Field(gt=0)], Plain] = Field(default_factory=dict)
    """Parallel environments with a fixed number of slots on each host, by that number. A set on
    several hosts needs the one for `per_host` times `cpu`."""
    memory_resource: Plain = "h_rss"
    """The resource that asks for memory, by the slot. Every site accepts the default, but few
    reserve or enforce it, so name the one that yours counts."""
    gpu_resource: Plain = ""
    """The resource that asks for GPUs, by the slot. If unset, GPUs are refused. A `gpu_type`
    also needs a line in `extra_directives`, such as `-l gpu_model={gpu_type}`."""

    @model_validator(mode="after")
    def _check_qos(self) -> "GridEngineQueueOptions":
        if self.qos and not self.directives.get("qos"):
            raise ValueError('Grid Engine has no qos; set directives.qos, such as "-P {qos}"')
        return self

    def read_flags(self, words: Iterable[str]) -> list[Flag]:
        return flags.read(words, self.memory_resource, self.gpu_resource)


def render(job: Job, queue: GridEngineQueueOptions, paths: scripts.JobPaths) -> Rendering:
    job.refuse("image", driver="gridengine")
    slots, is_spread = _slots(job, queue)
    head = header.build(job, queue, _defaults(job, queue, slots), _RESOURCE_VALUE)
    directives = [*head.lines]
    if preferred := common.preferred_hosts(job):
        directives.append(f"-soft -l hostname={'|'.join(preferred)} -hard")
    start = scripts.Start.of(job, paths, "$:,\\\n", has_own_output=head.has("-o", "-e"))
    name = scripts.job_name(job)
    command = (
        *("qsub", *head.arguments, "-terse", "-r", "n", "-b", "n", "-notify", "-S", "/bin/bash"),
        # A name cannot start with a digit.
        *("-N", f"_{name}" if name[0].isdigit() else name, "-ac", f"watchbill={job.tag}"),
        *("-wd", start.folder),
        *(() if head.has("-e") else ("-j", "y")),
        *(() if head.has("-o") else ("-o", start.output)),
        paths.script(job.tag),
    )
    runner = scripts.runner_line(job, queue, paths, "JOB_ID")
    if is_spread:
        launch = _SPREADING.format(
            runner=runner,
            size=job.size,
            cpus=scripts.Shape.of(job).cpus,
            # qrsh gives its arguments to another shell.
            copy=shlex.quote(paths.file(job.tag, "sh")),
        )
    else:
        launch = f"wb_start {runner} --ranks {job.size} &\nwait $!"
    lines = [
        "#!/bin/bash",
        *(f"#$ {directive}" for directive in directives),
        "wb_first=${1-} wb_count=${2-}",
        *start.lines,
        _SUPERVISION.format(
            notes=paths.file(job.tag, "notes"), walltime=f"walltime={job.walltime or 0:.0f}"
        ),
        f". {paths.file(job.tag, 'env')} || exit",
        _DEADLINE,
        *common.setup_lines(queue),
        launch,
    ]
    return Rendering(command, "\n".join(lines) + "\n")


def _slots(job: Job, queue: GridEngineQueueOptions) -> tuple[str, bool]:
    """The directive that asks for the job's slots, and whether they may be on several hosts."""
    shape = scripts.Shape.of(job)
    if shape.per_host and shape.hosts and shape.hosts > 1:
        each = shape.per_host * shape.cpus
        if not (name := queue.per_host_environments.get(each)):
            raise RefusedError(
                f"per_host: the queue {job.queue} has no parallel environment with {each} slots a "
                "host. Leave it out, or name one in the queue's per_host_environments."
            )
        return f"-pe {name} {each * shape.hosts}", True
    if not shape.hosts and shape.cpus == 1 and queue.spread_environment:
        return f"-pe {queue.spread_environment} {{total_cpus}}", True
    if shape.cpus * job.size == 1:
        return "", False
    if not queue.parallel_environment:
        raise RefusedError(
            f"cpu: the queue {job.queue} gives a job one slot. "
            "Ask for one CPU and one rank, or set the queue's parallel_environment."
        )
    return f"-pe {queue.parallel_environment} {{total_cpus}}", False


def _defaults(job: Job, queue: GridEngineQueueOptions, slots: str) -> dict[str, str]:
    values, memory, gpu = scripts.values_for(job, queue), queue.memory_resource, queue.gpu_resource
    if job.gpus and not (gpu or queue.directives.get("gpus")):
        raise RefusedError(
            f"gpus: the queue {job.queue} does not say what the site calls them. "
            "Leave them out, or set the queue's gpu_resource."
        )
    needs = {
        "verify": (True, "-w e"),
        "partition": ("partition" in values, "-q {partition}"),
        "account": ("account" in values, "-A {account}"),
        "qos": ("qos" in values, ""),
        "cpu": (bool(slots), slots),
        "memory": ("memory_mb" in values, memory and f"-l {memory}={{memory_mb_per_cpu}}M"),
        "gpus": ("gpus" in values, f"-l {gpu}={{gpus_per_cpu}}"),
        "walltime": ("seconds" in values, "-l h_rt={seconds}"),
    }
    return {name: template for name, (needed, template) in needs.items() if needed}
