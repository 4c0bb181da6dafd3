"""Queues' limits, and a scheduler's faults, on a pretend cluster."""

import pytest

from tests.services import ForkedService
from tests.support import SLEEP, eventually
from tests.workers import in_state
from watchbill import InvalidArgumentError, NodeFailedError

CONFIG = """
[clusters.plain]
driver = " Dummy "
hosts = 100
[clusters.plain.queues.small]
max_cpu = 2
max_memory = "64 GiB"
max_gpus = 1
max_walltime = "00:30:00"
[clusters.plain.queues.cpus]
total_cpu = 4
[clusters.plain.queues.many]

[clusters.tight]
driver = "dummy"
hosts = 1
slots = 2
[clusters.slow]
driver = "dummy"
stop_delay = "1h"
queues.one.total_nodes = 1
[clusters.refusing]
driver = "dummy"
refuse_every = 1
[clusters.ambiguous]
driver = "dummy"
ambiguous_every = 1
[clusters.unknown]
driver = "dummy"
unknown_every = 1
unknown_for = "1h"
queues.only.total_nodes = 1
"""


@pytest.fixture(scope="module")
def client():
    with ForkedService(config=CONFIG) as service, service.client() as client:
        yield client
        assert "Traceback" not in service.log()


def ask(client, queue, count=1, **options):
    return client.request_workers("demo", count, command=SLEEP, queue=queue, **options).nodes


def with_reason(client, node, reason):
    return eventually(lambda: (now := client.get_node(node.id)).reason == reason and now)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory_bytes": "500GiB"}, r"memory: 500 GiB .* 64 GiB \(max_memory of .*plain/small"),
        ({"walltime": "60m"}, r"walltime: 1 hour .* 30 minutes \(max_walltime"),
        ({"cpu": 2.5}, r"cpu: 2.5 .* 2 \(max_cpu"),
        ({"gpus": 2}, r"gpus: 2 .* 1 \(max_gpus"),
        ({"queue": "plain/cpus", "cpu": 5}, r"cpu: 5 .* 4 \(total_cpu"),
        ({"queue": ""}, r"name one of .*plain/small"),
        ({"queue": "local/default"}, r"no queue 'local/default'"),
    ],
)
def test_what_can_never_run_is_refused_with_field_value_and_limit(client, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        client.request_worker("refused", command=SLEEP, **{"queue": "plain/small", **options})
    assert client.list_nodes("refused", include_ended=True) == []


def test_requests_over_the_total_wait_in_order_and_say_so(client):
    [first], [large], [small] = (ask(client, "plain/cpus", cpu=cpu) for cpu in (3, 4, 1))
    assert in_state(client, first, "ready").simulated
    for waiting in (large, small):
        assert "total_cpu = 4" in with_reason(client, waiting, "waiting_for_quota").message
    client.release_worker(first.id)
    in_state(client, large, "ready")
    assert client.get_node(small.id).state == "pending"
    client.release_worker(large.id)
    in_state(client, small, "ready")


def test_promise_6_limits_count_nodes_that_are_stopping(client):
    first, second = ask(client, "slow/one", 2)
    in_state(client, first, "ready")
    assert client.release_worker(first.id, no_wait=True)[0].state == "stopping"
    [third] = ask(client, "slow/one")
    with_reason(client, third, "waiting_for_quota")
    assert client.get_node(second.id).state == "pending"


def test_an_unknown_state_is_shown_ends_nothing_and_holds_its_quota(client):
    first, second = ask(client, "unknown", 2)
    shown = with_reason(client, first, "scheduler_state_unknown")
    assert (shown.state, shown.scheduler_reason) == ("submitted", "SCRIPTED_UNKNOWN")
    with_reason(client, second, "waiting_for_quota")


def test_nodes_that_the_scheduler_holds_back_show_its_reason(client):
    nodes = ask(client, "tight", 4)
    for node in nodes[:2]:
        in_state(client, node, "ready")
    for node in nodes[2:]:
        eventually(
            lambda id=node.id: client.get_node(id).scheduler_reason == "waiting for free slots"
        )


def test_a_refusal_arrives_in_the_schedulers_words(client):
    with pytest.raises(NodeFailedError, match="refuse_every = 1"):
        client.request_worker("demo", command=SLEEP, queue="refusing")


def test_a_job_whose_submit_had_no_answer_is_found_and_not_submitted_again(client):
    assert client.request_worker("demo", command=SLEEP, queue="ambiguous").job_id == "job-1"
    assert [job.job_id for job in client.list_jobs() if job.cluster == "ambiguous"] == ["job-1"]


def test_an_operator_can_cancel_a_job(client):
    node = client.request_worker("demo", command=SLEEP, queue="plain/small")
    [job] = [job for job in client.list_jobs() if node.id in job.node_ids]
    client.cancel_job(job.id)
    assert in_state(client, node, "failed").reason == "cancelled"


def test_a_request_larger_than_a_transaction_is_recorded_whole_and_released_whole(client):
    asked = client.request_workers("large", 350, command=SLEEP, queue="plain/many")
    assert [node.id for node in client.list_nodes("large")] == [node.id for node in asked.nodes]
    eventually(lambda: [n.state for n in client.list_nodes("large")] == ["ready"] * 350, timeout=90)
    assert client.delete_app("large").released_count == 350
    assert client.list_nodes("large") == []


def test_a_long_line_in_one_queue_does_not_hold_up_another(own_service):
    cluster = '[clusters.c]\ndriver = "dummy"\nhosts = 100\nsubmit_delay = 0.5\n'
    service = own_service(config=f"{cluster}[clusters.c.queues.a]\n[clusters.c.queues.b]")
    with service.client() as client:
        client.request_workers("crowd", 800, command=SLEEP, queue="a")
        lone = client.request_worker("lone", command=SLEEP, queue="b")
    assert int(lone.job_id.removeprefix("job-")) < 400
