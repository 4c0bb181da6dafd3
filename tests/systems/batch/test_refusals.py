"""Refusals that pass by themselves, and cancels in bulk."""

from tests.systems.batch.user import number_of, until


def test_nodes_wait_in_order_while_the_scheduler_takes_no_job(user):
    user.request()
    with user.scheduler.taking_no_more_jobs() as (reason, words):
        nodes = user.ask(3)
        for node in nodes:
            user.until(node, state="pending", reason=reason)
            assert words in user.now(node).scheduler_reason
    job_ids = [number_of(user.until(node, state="ready").job_id) for node in nodes]
    assert job_ids == sorted(job_ids) and len(user.jobs()) == 4


def test_many_queued_jobs_take_few_cancel_commands(user, wrappers):
    other = user.scheduler.occupy("node1")
    until(user.scheduler.running)
    user.ask(20, gpus=1)
    until(lambda: sum(bool(node.job_id) for node in user.nodes()) == 20)
    user.client.delete_app(user.app)
    until(lambda: user.scheduler.jobs().keys() == {other})
    assert len(wrappers.calls(user.scheduler.cancel_command)) <= 4
