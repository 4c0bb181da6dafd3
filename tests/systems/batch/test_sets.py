from tests.support import HTTP_SERVER, SLEEP, fetch, is_running
from tests.systems.batch.user import SAYS_GOODBYE, number_of, until


def test_ranks_are_spread_over_hosts_in_the_schedulers_order(user):
    made = user.start_set(5, HTTP_SERVER, per_host=2, memory_bytes="300MiB")
    assert user.jobs() == {made.job_id}
    hosts = [node.host for node in made.nodes]
    assert sorted(map(hosts.count, made.hosts)) == [1, 2, 2]
    assert hosts == sorted(hosts, key=made.hosts.index)
    assert all(fetch(node.address) for node in made.nodes)
    says = ["sh", "-c", f"echo {{rank}} {{leader_host}} ${user.scheduler.job_id_variable}"]
    outputs = user.client.run_command(user.app, made.id, command=says)
    leader = made.nodes[0].address.rpartition(":")[0]
    assert [one.data.decode() for one in outputs] == [
        f"{rank} {leader} {made.job_id}\n" for rank in range(5)
    ]


def test_a_rank_that_finishes_ends_no_other(user, tmp_path):
    script = f"[ {{rank}} = 0 ] || until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    made = user.client.create_node_set(user.app, 2, command=["sh", "-c", script], per_host=1)
    user.until(made.nodes[0], state="finished")
    # By the time that another job has come and gone, the first rank's runner has too.
    user.output_of(["true"])
    (tmp_path / "go").touch()
    assert user.until(made.nodes[1], state="finished").exit_code == 0


def test_one_rank_of_four_dies_before_it_is_ready(user):
    command = ["sh", "-c", '[ {rank} != 2 ] || exit 3; exec "$@"', "-", *HTTP_SERVER]
    made = user.client.create_node_set(user.app, 4, command=command, per_host=2)
    ended = user.client.wait_node_set(user.app, made.id, until_complete=True)
    assert "rank 2" in ended.message.lower()
    until(lambda: not user.jobs())


def test_a_runner_that_is_killed_on_another_host_ends_the_job(user):
    nodes = user.start_set(3, per_host=1).nodes
    user.service.kill()
    try:
        shim = user.scheduler.run("ps", "-o", "ppid=", nodes[2].pid).strip()
        user.scheduler.run("kill", "-KILL", user.scheduler.run("ps", "-o", "ppid=", shim).strip())
        until(lambda: not user.jobs() and not any(is_running(node.pid) for node in nodes))
    finally:
        user.service.start()
    assert [user.until_ended(node).state for node in nodes] == ["failed"] * 3


def test_every_rank_of_a_cancelled_set_gets_its_grace(user):
    made = user.start_set(2, SAYS_GOODBYE, per_host=1)
    until(lambda: all("up" in user.log(node) for node in made.nodes))
    user.scheduler.cancel(made.job_id)
    ended = [user.until_ended(node) for node in made.nodes]
    assert all(node.state == "failed" for node in ended), ended
    if user.scheduler.driver != "torque":  # Its qdel kills a job on several hosts at once.
        assert all("goodbye" in node.log_tail for node in ended), ended
    assert user.client.get_node_set(user.app, made.id).reason == "cancelled"


def test_a_set_that_waits_for_the_scheduler_holds_nothing(user):
    for host in ("node2", "node3"):
        user.scheduler.occupy(host)
    user.scheduler.occupy("node1", cpus=2)
    until(lambda: len(user.scheduler.running()) == 3)
    first = user.start_set(4)
    second = user.client.create_node_set(user.app, 4, command=SLEEP)
    job_id = user.until_queued(second.nodes[0]).job_id
    assert job_id not in user.scheduler.running()
    assert not user.client.get_node_set(user.app, second.id).hosts
    user.client.free_node_set(user.app, first.id)
    assert user.client.wait_node_set(user.app, second.id).hosts == first.hosts


def test_sets_that_wait_for_quota_start_in_the_order_asked(user):
    sets = [
        user.client.create_node_set(user.app, size, command=["true"], queue="five")
        for size in (4, 4, 2)
    ]
    ended = [user.client.wait_node_set(user.app, one.id, until_complete=True) for one in sets]
    job_ids = [number_of(one.job_id) for one in ended]
    assert job_ids == sorted(job_ids)
