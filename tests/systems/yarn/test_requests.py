"""What a request turns into, and what a job is given."""

import os
import stat
from pathlib import Path

import pytest

from tests.support import HTTP_SERVER, SLEEP, fetch
from tests.systems.batch.test_long_jobs import (  # noqa: F401
    test_a_node_has_its_warning_its_log_file_and_its_grace,
)
from tests.systems.batch.test_requests import (  # noqa: F401
    environment_in,
    test_a_job_that_never_calls_says_why,
    test_the_six_methods_of_the_back_end,
    test_words_and_variables_arrive_unchanged,
)
from tests.systems.batch.test_sets import (  # noqa: F401
    test_a_rank_that_finishes_ends_no_other,
    test_one_rank_of_four_dies_before_it_is_ready,
)
from tests.systems.batch.user import until
from watchbill import InvalidArgumentError, NodeFailedError


def test_twenty_workers_share_one_master_and_leave_room_for_others(user):
    hadoop = user.scheduler
    user.ask(20)
    until(lambda: len(user.nodes("ready")) == 20)
    nodes = user.nodes()
    assert user.jobs() == {node.job_id for node in nodes}
    assert {node.host for node in nodes} == {"node1", "node2"}
    assert len({node.job_id.partition(".")[0] for node in nodes}) == 1
    queues = hadoop.get("scheduler")["scheduler"]["schedulerInfo"]["queues"]["queue"]
    (main,) = [queue for queue in queues if queue["queueName"] == "main"]
    assert main["AMResourceLimit"]["memory"] < 5 * 1024, "Twenty masters would have fitted."
    assert main["usedAMResource"]["memory"] < main["AMResourceLimit"]["memory"]


def test_a_job_has_its_containers_variables_and_none_of_the_services(user):
    seen = environment_in(user.output_of(["env", "-0"], queue="prepared"))
    assert seen["WATCHBILL_YARN_JOB_ID"] == user.nodes()[0].job_id
    assert seen["CONTAINER_ID"].startswith("container_") and seen["FROM_SETUP"] == "a b"
    assert not {"WATCHBILL_STATE_DIR", "WATCHBILL_YARN_SCRIPT"} & seen.keys()


def test_hosts_show_what_containers_hold(user):
    def free():
        (host,) = [host for host in user.client.list_hosts("hpc") if host.name == node.host]
        assert (host.total_cpu, host.total_memory_bytes, host.total_gpus) == (16, 16 * 2**30, 1)
        entries = user.scheduler.get("nodes")["nodes"]["node"]
        (entry,) = [one for one in entries if one["nodeHostName"] == node.host]
        masters = entry["numContainers"] - 1
        return host.free_cpu + masters, host.free_memory_bytes / 2**30 + masters, host.free_gpus

    node = user.request(cpu=2.5, memory_bytes="4GiB", gpus=1, preferred_hosts=["node2"])
    until(lambda: free() == (13, 12, 0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory_bytes": "9GiB"}, "memory: 9 GiB .* 8 GiB"),
        ({"memory_bytes": "3GiB", "queue": "modest"}, "memory: 3 GiB .* 2 GiB"),
        ({"cpu": 5}, "cpu: 5 .* 4"),
        ({"gpus": 2}, "gpus: 2 .* 1"),
        ({"image": "python:3"}, "image: the yarn driver"),
    ],
)
def test_what_no_container_can_hold_is_refused_at_once(user, options, words):
    check = user.client.check_request(user.app, command=SLEEP, **options)
    with pytest.raises(InvalidArgumentError, match=words) as refusal:
        user.ask(**options)
    assert check.feasibility == "never" and check.message in str(refusal.value)


def test_a_queue_that_cannot_be_used_is_refused_in_yarns_words(user):
    with pytest.raises(NodeFailedError, match="unknown queue: nonesuch") as failure:
        user.request(queue="misnamed")
    assert failure.value.node.reason == "submit_refused"


def test_a_stopped_queue_is_waited_for(user):
    (node,) = user.ask(queue="closed")
    assert "closed is STOPPED" in user.until_queued(node).scheduler_reason


def test_no_listing_log_or_open_file_has_a_ticket(user):
    hadoop, node = user.scheduler, user.request()
    application = node.job_id.partition(".")[0]
    (container,) = hadoop.containers()[node.job_id]
    (file,) = hadoop.folder.glob(f"*/local/**/{container['containerId']}/ticket")
    ticket = file.read_text().strip()
    assert len(ticket) > 100 and stat.S_IMODE(file.stat().st_mode) == 0o600
    paths = ("apps", f"apps/{application}", f"apps/{application}/appattempts", "nodes", "scheduler")
    shown = [str(container), *(str(hadoop.get(path)) for path in paths)]
    shown.append(hadoop.http.get(f"{container['nodeHttpAddress']}/ws/v1/node/containers").text)
    shown += [hadoop.run("ps", "-eww", "e"), user.service.log()]
    shown += [log.read_text() for log in hadoop.folder.glob("*/logs/**/*") if log.is_file()]
    for folder, inner, names in os.walk(hadoop.folder):
        inner[:] = [name for name in inner if os.stat(f"{folder}/{name}").st_mode & stat.S_IXOTH]
        paths = [path for name in names if (path := Path(folder, name)).is_file()]
        shown += [str(path.read_bytes()) for path in paths if path.stat().st_mode & stat.S_IROTH]
    assert any(user.jobs() and user.prefix in text for text in shown)
    assert not [text[:200] for text in shown if ticket in text]


def test_ranks_are_spread_over_hosts(user):
    made = user.start_set(3, HTTP_SERVER, per_host=2)
    assert user.jobs() == {made.job_id}
    first, second, third = (node.host for node in made.nodes)
    assert first == second != third
    assert all(fetch(node.address) for node in made.nodes)


def test_a_set_that_does_not_fit_starts_nothing_and_gives_back_what_it_holds(user):
    def held():
        return {one["containerId"] for one in user.scheduler.containers().get(job_id, ())}

    blocker = user.request(gpus=1)
    made = user.client.create_node_set(user.app, 2, command=SLEEP, gpus=1)
    waiting = user.until_queued(made.nodes[0])
    job_id = waiting.job_id
    assert "2 containers at once" in waiting.scheduler_reason
    first = until(held)
    until(lambda: not held() & first)
    assert user.jobs() == {blocker.job_id}
    user.client.release_worker(user.app, blocker.id)
    assert sorted(user.client.wait_node_set(user.app, made.id).hosts) == ["node1", "node2"]


def test_a_worker_reaches_its_walltime(user):
    assert user.until_ended(*user.ask(walltime=3)).reason == "walltime"


def test_a_worker_outgrows_its_container(user):
    hog = ["sh", "-c", "head -c 1200M /dev/zero | tail | sleep 600"]
    ended = user.until_ended(*user.ask(1, hog))
    assert ended.reason == "out_of_memory" and "memory limit" in ended.scheduler_reason
