"""Builds the commands of a job's script, for PBS and Torque alike. Nothing here does I/O."""

import math
import shlex

from watchbill_server.drivers import Job, common
from watchbill_server.drivers.batch import scripts
from watchbill_server.drivers.batch.options import BatchQueueOptions

STOP_MARGIN = 5
"""Seconds that a runner may need beyond its command's grace."""

# The first host's script has no arguments. Those of the other hosts' copies are the deadline,
# its line in PBS_NODEFILE, and LINE:FIRST_RANK:COUNT for those hosts. Torque tells it the line.
_OWN_RANKS = """\
wb_own=
for wb_part in "${@:3}"; do [ "${wb_part%%:*}" != "${PBS_VNODENUM-$2}" ] || wb_own=$wb_part; done
[ $# = 0 ] || [ -n "$wb_own" ] || exit 0
export WATCHBILL_DEADLINE=${1-}
wb_is_copy=$wb_own"""

# qdel and qsig signal every process. Without job history, only the notes say how a job ended.
# After a trap, `wait` can miss a child's end, and then blocks for as long as pbs_demux lives.
_SUPERVISION = """\
wb_notes={notes}."$PBS_JOBID"
wb_note() {{ [ -n "$wb_is_copy" ] || printf '%s\\n' "$@" >>"$wb_notes"; }}
wb_finish() {{
  status=$?
  trap '' TERM ALRM
  kill $(jobs -p) 2>/dev/null
  for pid in $(jobs -p); do while kill -0 $pid 2>/dev/null; do sleep 0.1; done; done
  wb_note "status=$status"
  exit $status
}}
trap '' USR1 USR2
trap 'trap "" TERM; wb_note "signalled=$SECONDS" "walltime=$wb_walltime"; exit 143' TERM
trap 'exit 1' ALRM
trap wb_finish EXIT"""

# Only Torque has the variable.
_ASKED_WALLTIME = """\
$(timeout 5 qstat -f "$PBS_JOBID" 2>/dev/null |
    awk -F'[=:]' '/^ *Resource_List.walltime/ { print $2 * 3600 + $3 * 60 + $4 }')"""
_DEADLINE = """\
if [ -z "$wb_is_copy" ]; then
  wb_walltime=${{PBS_WALLTIME:-{walltime}}}
  WATCHBILL_DEADLINE=${{wb_walltime:+$(($(date +%s) - SECONDS + wb_walltime))}}
fi"""

# pbsdsh only prints that a task has failed. A signal would end it at once, so it has a session of
# its own. Its tasks are left to the service to stop, and get TERM if the service does not,
# or at once if the scheduler ends the job: its own TERM reaches only the first host.
_SPREADING = """\
wb_watch() {{
  trap '' TERM
  while read -r line; do
    echo "$line" >&2
    [[ ! $line =~ exit\\ status|rror|failed ]] || kill -ALRM $$
  done
}}
wb_stop() {{
  trap '' TERM
  for ((i = 0; i < {grace} * 5; i++)); do
    kill -0 $1 2>/dev/null && sleep 0.2 || exit
    ! grep -qs signalled "$wb_notes" || break
  done
  kill $1
  sleep {grace}
  exit
}}
wb_spread() {{
  setsid pbsdsh "$@" > >(wb_watch) 2>&1 &
  trap "wb_stop $!" TERM
  wait $! || kill -ALRM $$
}}
if [ -z "$wb_is_copy" ]; then
  read -r wb_own wb_others < <(awk -v size={size} -v room={room} '
    !($1 in lines) {{ hosts[++n] = $1; first[$1] = NR - 1 }}
    {{ lines[$1]++ }}
    END {{ for (i = 1; i <= n && rank < size; i++) {{
      count = int((lines[hosts[i]] * room + NR - 1) / NR)
      if (count > size - rank) count = size - rank
      printf "%d:%d:%d ", first[hosts[i]], rank, count; rank += count
    }} }}' "$PBS_NODEFILE")
  [ -n "$wb_own" ] || exit
  wb_copy=(/bin/bash -l {script} "${{WATCHBILL_DEADLINE:-0}}")
  {start_copies}
fi
IFS=: read -r _ wb_first wb_count <<<"$wb_own"
({runner} --rank $wb_first --ranks $wb_count) &
wait $! && wait $(jobs -p)"""

ONE_AT_A_TIME = """\
for wb_part in $wb_others; do
    wb_spread -n ${wb_part%%:*} -- "${wb_copy[@]}" ${wb_part%%:*} $wb_part &
  done"""
# Torque's mom talks to only one pbsdsh of a script.
ALL_AT_ONCE = """[ -z "$wb_others" ] || wb_spread -u "${wb_copy[@]}" - $wb_others &"""


def lines(
    job: Job,
    queue: BatchQueueOptions,
    paths: scripts.JobPaths,
    *,
    walltime: float,
    grace: float,
    start_copies: str,
) -> list[str]:
    """`walltime` is what the header asks for, or 0."""
    runner, shape = scripts.runner_line(job, queue, paths, "PBS_JOBID"), scripts.Shape.of(job)
    # A command that inherited ignored signals could not trap them.
    runner = f"trap - USR1 USR2; exec {runner}"
    launch = f"({runner}) &\nwait $!"
    if job.size > 1:
        launch = _SPREADING.format(
            runner=runner,
            size=job.size,
            room=shape.chunks * (shape.per_host or 1),
            grace=math.ceil(grace) + STOP_MARGIN,
            script=paths.file(job.tag, "sh"),
            start_copies=start_copies,
        )
    return [
        _OWN_RANKS,
        _SUPERVISION.format(notes=paths.file(job.tag, "notes")),
        f". {paths.file(job.tag, 'env')} || exit",
        f"export PBS_O_WORKDIR={shlex.quote(paths.cwd)}",
        _DEADLINE.format(walltime=math.ceil(walltime) or _ASKED_WALLTIME),
        *common.setup_lines(queue),
        launch,
    ]
