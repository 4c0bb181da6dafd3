import json

from tests.support import SLEEP, fetch
from tests.systems.batch.user import until
from tests.systems.kubernetes.cluster import HOST, PATIENCE
from tests.systems.kubernetes.user import HTTP_SERVER, bare_pod


def placed(user):
    return [pod for pod in user.pods() if "nodeName" in pod["spec"]]


def test_two_sets_that_do_not_both_fit_take_turns(user):
    sets = [user.client.create_node_set(user.app, 2, command=HTTP_SERVER, cpu=2) for _ in range(2)]
    until(lambda: len(user.nodes("ready")) == 2)
    sets.sort(key=lambda one: user.now(one.nodes[0]).state != "ready")
    assert all(fetch(user.now(node).address) for node in sets[0].nodes)
    user.client.free_node_set(user.app, sets[0].id)
    assert list(user.client.wait_node_set(user.app, sets[1].id, timeout=PATIENCE).hosts) == [HOST]


def test_a_set_that_is_partly_placed_runs_nothing_and_gives_its_pods_back(user):
    user.scheduler.call("POST", "namespaces/default/pods", bare_pod("large", SLEEP, cpu="3"))
    try:
        made = user.client.create_node_set(user.app, 2, command=SLEEP, cpu=2, per_host=2)
        until(lambda: "1 of 2 pods have a host" in user.now(made.nodes[0]).scheduler_reason)
        first_jobs = user.jobs()
        # It fits only in the room that the first gives back.
        small = user.start_set(2)
        assert not first_jobs & user.jobs()
        assert all(user.now(node).state in ("pending", "submitted") for node in made.nodes)
        user.client.free_node_set(user.app, small.id)
    finally:
        user.scheduler.call("DELETE", "namespaces/default/pods/large")
    nodes = user.client.wait_node_set(user.app, made.id, timeout=PATIENCE).nodes
    assert [(node.state, node.incarnation) for node in nodes] == [("ready", 1)] * 2


def test_a_set_is_a_pod_group_that_waits_for_kueue(user):
    """The queue's template adds the gate that Kueue would, and this test lifts it."""
    made = user.client.create_node_set(user.app, 2, command=SLEEP, queue="kueue")
    waiting = user.until(
        made.nodes[0], scheduler_reason="SchedulingGated: kueue.x-k8s.io/admission"
    )
    until(lambda: all(len(pod["spec"]["schedulingGates"]) == 1 for pod in user.pods()))
    assert not placed(user)
    for metadata in [pod["metadata"] for pod in user.pods()]:
        assert metadata["labels"]["kueue.x-k8s.io/queue-name"] == "physics"
        assert metadata["labels"]["kueue.x-k8s.io/pod-group-name"] == waiting.job_id
        assert metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"
        patch = json.dumps({"spec": {"schedulingGates": None}})
        user.scheduler.kubectl("patch", "pod", metadata["name"], "--patch", patch)
    user.client.wait_node_set(user.app, made.id, timeout=PATIENCE)


def test_ranks_that_must_be_apart_never_share_a_host(user):
    made = user.client.create_node_set(user.app, 2, command=SLEEP, per_host=1, queue="elastic")
    until(lambda: "anti-affinity" in user.now(made.nodes[0]).scheduler_reason)
    assert len(placed(user)) < 2
