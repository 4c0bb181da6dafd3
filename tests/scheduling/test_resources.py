"""Clusters, feasibility and the waiting of sets, on a pretend cluster."""

import contextlib
import types

import pytest

from tests.api.wire import reason_of, refusal, seconds, stub_of
from tests.services import ForkedService
from tests.support import SLEEP, eventually
from watchbill.v1 import node_set_pb2 as set_pb
from watchbill.v1 import resource_pb2 as pb
from watchbill.v1.cluster_pb2 import RequestWorkersRequest
from watchbill.v1.node_set_pb2_grpc import NodeSetServiceStub
from watchbill.v1.resource_pb2_grpc import ResourceServiceStub

CONFIG = """
default_queue = "hpc/main"
[clusters.hpc]
driver = "dummy"
hosts = 3
slots = 8
[clusters.hpc.queues.main]
max_memory = "64GiB"
max_walltime = "30m"
[clusters.hpc.queues.six]
total_nodes = 6
[clusters.hpc.queues.thin]
total_cpu = 4
[clusters.laptop]
driver = "local"
"""


@pytest.fixture(scope="module")
def site():
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(ForkedService(config=CONFIG))
        yield types.SimpleNamespace(
            resources=stack.enter_context(stub_of(service, ResourceServiceStub)),
            sets=stack.enter_context(stub_of(service, NodeSetServiceStub)),
            client=stack.enter_context(service.client()),
        )
        assert "Traceback" not in service.log()


@pytest.fixture(autouse=True)
def idle_afterwards(site):
    yield
    site.client.delete_app("demo")


def workers(**fields):
    return RequestWorkersRequest(app="demo", command=SLEEP, **fields)


def check(site, *, together=False, per_host=None, coerce=False, **fields):
    request = pb.CheckRequestRequest(
        workers=workers(**fields), together=together, per_host=per_host, coerce=coerce
    )
    return site.resources.CheckRequest(request)


def create(site, per_host=None, **fields):
    request = set_pb.CreateNodeSetRequest(workers=workers(**fields), per_host=per_host)
    return site.sets.CreateNodeSet(request).node_set


def current(site, node_set):
    return site.sets.GetNodeSet(set_pb.GetNodeSetRequest(node_set=node_set.id)).node_set


def ready(site, node_set):
    return site.sets.WaitNodeSet(set_pb.WaitNodeSetRequest(node_set=node_set.id), 60).node_set


def free(site, node_set):
    site.sets.FreeNodeSet(set_pb.FreeNodeSetRequest(node_set=node_set.id))


def test_clusters_show_their_settings_and_what_their_queues_hold(site):
    ready(site, create(site, count=2, cpu=3, queue="hpc/six"))
    hpc, laptop = site.resources.ListClusters(pb.ListClustersRequest()).clusters
    assert (hpc.name, hpc.driver, hpc.connection_parameters["hosts"]) == ("hpc", "dummy", "3")
    assert hpc.id != laptop.id
    main, six, _ = hpc.queues
    assert (main.is_default, main.max_walltime.seconds) == (True, 1800)
    assert (six.total_nodes, six.used_nodes, six.used_cpu) == (6, 2, 6)
    assert site.resources.GetQueue(pb.GetQueueRequest()).queue == main
    unknown = refusal(site.resources.GetCluster, pb.GetClusterRequest(cluster="hcp"))
    assert "did you mean 'hpc'" in unknown.details()


def test_hosts_show_what_is_free_and_a_set_gives_its_hosts(site):
    spread = ready(site, create(site, count=4, cpu=3, per_host=2))
    assert (spread.state, len(spread.hosts)) == (set_pb.NODE_SET_STATE_COMMITTED, 2)

    def free_cpus():
        hosts = site.resources.ListHosts(pb.ListHostsRequest(cluster="hpc")).hosts
        return sorted(host.free_cpu for host in hosts)

    eventually(lambda: free_cpus() == [2, 2, 8])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"memory_bytes": 500 * 2**30}, "memory: 500 GiB is over the limit of 64 GiB"),
        ({"walltime": seconds(3600)}, "walltime: 1 hour is over the limit of 30 minutes"),
        ({"cpu": 9}, "cpu: 9 is over the limit of 8"),
        ({"count": 7, "queue": "hpc/six"}, "count: a set of 7 is over the limit of 6"),
        ({"count": 6, "queue": "hpc/thin", "cpu": 0.666667}, "is over the limit of 0.666 "),
        ({"count": 25}, "count: 25 is over the limit of 24"),
        ({"count": 4, "per_host": 1}, "count: 4 is over the limit of 3"),
        ({"count": 4, "per_host": 2, "cpu": 5}, "cpu: 5 is over the limit of 4"),
        ({"queue": "laptop", "account": "physics"}, "account: the local driver cannot honour"),
    ],
)
def test_what_can_never_run_is_refused_and_the_check_agrees(site, fields, words):
    answer = check(site, together=True, **fields)
    assert (answer.feasibility, words in answer.message) == (pb.FEASIBILITY_NEVER, True)
    error = refusal(lambda: create(site, **fields))
    assert (reason_of(error), error.details()) == ("EXCEEDS_QUEUE", answer.message)
    assert site.client.list_nodes("demo") == []


def test_feasibility_follows_our_limits_and_the_schedulers(site):
    eventually(lambda: check(site, count=3, cpu=8).feasibility == pb.FEASIBILITY_NOW)
    assert "total_nodes = 6" in check(site, count=7, queue="hpc/six").message
    ready(site, create(site, count=1, cpu=1))
    eventually(lambda: check(site, count=3, cpu=8).feasibility == pb.FEASIBILITY_LATER)


def test_coercion_fits_a_request_and_says_what_it_changed(site):
    answer = check(site, coerce=True, cpu=32, memory_bytes=2**30, walltime=seconds(7200))
    assert answer.feasibility != pb.FEASIBILITY_NEVER
    changes = {one.field: (one.asked, one.granted) for one in answer.adjustments}
    assert changes == {"cpu": (32, 8), "walltime": (7200, 1800)}
    assert (answer.template.cpu, answer.template.memory_bytes) == (8, 2**30)


def test_sets_that_wait_for_quota_hold_nothing_and_start_in_order(site):
    line = [create(site, count=4, queue="hpc/six") for _ in range(4)]
    for position, node_set in enumerate(line):
        ready(site, node_set)
        for behind in line[position + 1 :]:
            eventually(lambda one=behind: current(site, one).reason == "waiting_for_quota")
            assert not current(site, behind).hosts
        assert site.resources.GetQueue(pb.GetQueueRequest(queue="hpc/six")).queue.used_nodes == 4
        free(site, node_set)


def test_releasing_one_rank_frees_its_set_and_ends_the_wait_for_it(site):
    whole = ready(site, create(site, count=3))
    assert [node.state for node in site.client.release_worker(whole.nodes[2].id)] == [
        "finished"
    ] * 3
    assert reason_of(refusal(ready, site, whole)) == "NODE_RELEASED"


def test_every_rank_may_annotate_at_once(site):
    node_set = create(site, count=1)
    calls = [
        site.sets.AnnotateNodeSet.future(
            set_pb.AnnotateNodeSetRequest(node_set=node_set.id, annotations={f"rank/{n}": "up"})
        )
        for n in range(100)
    ]
    assert all(call.result().node_set.id == node_set.id for call in calls)
    assert len(current(site, node_set).annotations) == 100


def test_nodes_of_a_cluster_that_nobody_drives_say_so(own_service):
    service = own_service(config="[clusters.old]\ndriver='dummy'\nstart_delay='1h'")
    with service.client() as client:
        [node] = client.request_workers("demo", command=SLEEP).nodes
        service.stop()
        service.config = "[clusters.new]\ndriver='dummy'"
        service.start()
        eventually(lambda: "No replica drives the cluster old" in client.get_node(node.id).message)
        assert any("cluster old" in warning for warning in client.get_status().warnings)


def test_a_clusters_id_outlasts_a_restart(own_service):
    service, ids = own_service(), []
    for _ in range(2):
        with stub_of(service, ResourceServiceStub) as resources:
            ids.append(resources.GetCluster(pb.GetClusterRequest(cluster="local")).cluster.id)
        service.stop()
        service.start()
    assert ids[0] == ids[1] != ""
