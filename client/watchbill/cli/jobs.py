"""`watchbill jobs`."""

import click

from watchbill._client import Client
from watchbill._results import Job
from watchbill.cli import options
from watchbill.cli.group import SuggestingGroup
from watchbill.cli.output import format_age, remark, show, show_json, show_table


@click.group(cls=SuggestingGroup, invoke_without_command=True, subcommand_metavar="[cancel ID]")
@click.option("--unrecorded", is_flag=True, help="Only those found after a restore of the store.")
@options.json_option
@options.server_option
@click.pass_context
def jobs(ctx: click.Context, unrecorded: bool, as_json: bool, server: str | None) -> None:
    """List or cancel the service's jobs in its clusters.

    \b
    Example:
      watchbill jobs --unrecorded
    """
    if ctx.invoked_subcommand:
        if unrecorded or as_json or server:
            ctx.fail("these options are for the list; put those of `cancel` after its name")
        return
    with Client(server) as client:
        found = client.list_jobs(unrecorded=unrecorded)
    if as_json:
        for job in found:
            show_json(job)
    elif found:
        headings = ["ID", "QUEUE", "JOB_ID", "STATE", "AGE", "NODES"]
        show_table(headings, [_row(job) for job in found], dispensable="QUEUE")
    else:
        remark("No unrecorded jobs." if unrecorded else "No jobs.")


def _row(job: Job) -> list[str]:
    marks = (mark for mark in ("cancelling", "unrecorded", "warm") if getattr(job, mark))
    state = next(marks, "recorded")
    age = format_age(job.created_at)
    return [job.id, job.queue or job.cluster, job.job_id, state, age, " ".join(job.node_ids)]


@jobs.command()
@click.argument("job", metavar="ID", type=options.WORD, shell_complete=options.complete_jobs)
@options.json_option
@options.server_option
def cancel(job: str, as_json: bool, server: str | None) -> None:
    """Cancel a job, by its id or the scheduler's.

    Its nodes fail. To stop a node in good order, use `watchbill release`.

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
