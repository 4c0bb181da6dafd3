"""`watchbill jobs`."""

import click

from watchbill._client import Client
from watchbill._errors import FailedPreconditionError
from watchbill._results import Job
from watchbill.cli import options
from watchbill.cli.group import SuggestingGroup
from watchbill.cli.output.text import counted, format_age, remark, show, show_json, show_table


@click.group(cls=SuggestingGroup, invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option(
    "--unrecorded", is_flag=True, help="Only those found after a restore, and other installations'."
)
@options.client_options
@click.pass_context
def jobs(ctx: click.Context, unrecorded: bool, as_json: bool, server: str | None) -> None:
    """List or cancel the service's jobs in its clusters.

    With --json, each line is a `Job`.

    \b
    Example:
      watchbill jobs --unrecorded
    """
    if name := ctx.invoked_subcommand:
        if unrecorded or as_json or server:
            ctx.fail(f"these options are for the list; put those of `{name}` after its name")
        return
    with Client(server) as client:
        try:
            found = client.list_jobs(unrecorded=unrecorded, include_foreign=unrecorded)
        except FailedPreconditionError as error:
            if error.reason != "REPLICA_TOO_OLD":
                raise
            remark("Other installations' jobs are not listed, since a replica is too old for that.")
            found = client.list_jobs(unrecorded=unrecorded)
    if as_json:
        show_json(*found)
    elif found:
        headings = ["ID", "QUEUE", "JOB_ID", "STATE", "AGE", "NODES"]
        show_table(headings, [_row(job) for job in found], dispensable="QUEUE")
        if any(job.foreign for job in found):
            remark(
                "A foreign job is this account's, from another installation of watchbill, and is "
                "left alone. If that service still runs, all is well. If its state folder or etcd "
                "was lost, end the job yourself by its JOB_ID: with scancel, qdel, `kubectl delete "
                "pod -l watchbill/job=JOB_ID`, `yarn application -kill` or kill."
            )
    else:
        remark("No unrecorded jobs." if unrecorded else "No jobs.")


def _row(job: Job) -> list[str]:
    marks = (mark for mark in ("cancelling", "foreign", "unrecorded", "warm") if getattr(job, mark))
    state = next(marks, "recorded")
    age = format_age(job.created_at)
    return [job.id, job.queue or job.cluster, job.job_id, state, age, " ".join(job.node_ids)]


@jobs.command()
@click.argument("job", metavar="ID", type=options.WORD, shell_complete=options.complete_jobs)
@options.client_options
def cancel(job: str, as_json: bool, server: str | None) -> None:
    """Cancel a job, by its id or the scheduler's.

    Its nodes fail. To stop a node in good order, use `watchbill release`.

    With --json, it prints the `Job`.

    \b
    Example:
      watchbill jobs cancel JOB_ID
    """
    with Client(server) as client:
        cancelled = client.cancel_job(job)
    if as_json:
        show_json(cancelled)
    else:
        show(f"Job {cancelled.id} is being cancelled.")


@jobs.command()
@click.argument("cluster", type=options.NAME)
@options.server_option
def forget(cluster: str, server: str | None) -> None:
    """Forget the jobs of a cluster that is no longer in the config.

    Use it when the cluster's scheduler is gone for good. It cancels no job. The cluster's waiting
    nodes fail, and those that were released end.

    \b
    Example:
      watchbill jobs forget old-cluster
    """
    with Client(server) as client:
        job_ids = client.forget_jobs(cluster)
    show(f"Forgot {counted(len(job_ids), 'job')} of the cluster {cluster}.")
    if job_ids:
        show(f"If its scheduler still has any of them, cancel them there: {' '.join(job_ids)}")
