"""GPUs of a type, and each rank's share of its host's."""

import pytest

from tests.drivers.batch import directives, driver_from, job
from watchbill import InvalidArgumentError, WatchbillError
from watchbill.runner.environment import own_gpus
from watchbill_server.drivers import Host, RefusedError, Site
from watchbill_server.drivers.kubernetes import hosts, manifests, options
from watchbill_server.scheduling.capacity import ClusterCapacity

BY_CONSTRAINT = "extra_directives = '--constraint={gpu_type}'"
GRID = "gpu_resource = 'gpu'\n"


@pytest.mark.parametrize(
    ("name", "queue", "fields", "lines"),
    [
        ("slurm", "", {}, ["--gres=gpu:a100:2"]),
        ("slurm", "", {"size": 4, "per_host": 2}, ["--gres=gpu:a100:4"]),
        ("slurm", "", {"size": 3, "per_host": 2}, ["--gres=gpu:a100:4"]),
        ("slurm", "", {"size": 3}, ["--gpus-per-task=a100:2"]),
        ("slurm", BY_CONSTRAINT, {}, ["--gres=gpu:2", "--constraint=a100"]),
        ("slurm", "directives.gpus = '--gres=gpu:a100:{gpus}'", {}, ["--gres=gpu:a100:2"]),
        ("gridengine", GRID + "extra_directives = '-l model={gpu_type}'", {}, ["-l model=a100"]),
    ],
)
def test_a_type_is_asked_for_in_the_sites_way(tmp_path, name, queue, fields, lines):
    rendering = driver_from(tmp_path, name, queue).render(job(gpus=2, gpu_type="a100", **fields))
    assert directives(rendering)[-len(lines) :] == lines


@pytest.mark.parametrize(
    ("name", "queue", "fields"),
    [
        ("gridengine", GRID, {}),
        ("slurm", "directives.gpus = '--gres=gpu:a100-80:{gpus}'\npartition = 'a100'", {}),
        ("slurm", "", {"directives": ("--gres=gpu:2",)}),
        ("slurm", BY_CONSTRAINT, {"skip_directives": ("constraint",)}),
        ("slurm", "", {"gpu_type": "a100:8"}),
        ("slurm", "", {"gpu_type": "a100 --hold"}),
    ],
)
def test_a_type_is_never_lost(tmp_path, name, queue, fields):
    with pytest.raises(RefusedError, match=r"^gpu_type: "):
        driver_from(tmp_path, name, queue).render(job(**{"gpus": 2, "gpu_type": "a100", **fields}))


def test_on_kubernetes_a_type_is_a_nodes_label(tmp_path):
    queue, label = options.QueueOptions(image="python"), {"nvidia.com/gpu.product": "A100"}
    site = Site("k8s", "wb-a-b-", tmp_path, options.Options(), {"main": queue})
    assert manifests.pod_for(job(gpus=1, gpu_type="A100"), 0, site)["spec"]["nodeSelector"] == label
    node = {"metadata": {"name": "n", "labels": label}}
    node["status"] = {"allocatable": {"nvidia.com/gpu": "4"}}
    assert next(hosts.hosts_of([node], [], {"main": queue})).gpu_types == {"A100": 4}


def test_only_gpus_of_the_type_count():
    def host(types):
        return Host("h", ("main",), 8, 8, total_gpus=4, free_gpus=4, gpu_types=types)

    capacity = ClusterCapacity([host({"a100": 1, "v100": 3}), host({"v100": 4})], {}, True)
    assert not capacity.why_never(job(gpus=1, gpu_type="a100"))
    assert "2 is over the limit of 1" in capacity.why_never(job(gpus=1, gpu_type="a100", size=2))
    assert "a100, v100" in capacity.why_never(job(gpus=1, gpu_type="h200"))
    assert not ClusterCapacity([host(None)], {}, True).why_never(job(gpus=1, gpu_type="h200"))


def test_a_type_needs_gpus_and_a_driver_that_has_types(client, app):
    with pytest.raises(InvalidArgumentError, match=r"^gpu_type: .* gpus"):
        client.request_worker(app, command=["true"], gpu_type="a100")
    with pytest.raises(WatchbillError, match="gpu"):
        client.request_worker(app, command=["true"], gpus=1, gpu_type="a100")


@pytest.mark.parametrize(
    ("visible", "gpus", "expected"),
    [("0,1,2,3", 2, "2,3"), ("GPU-a,GPU-b", 1, "GPU-b"), ("0,1", 2, None), ("0,1", 0, None)],
)
def test_a_rank_takes_its_share_unless_it_was_given_only_that(visible, gpus, expected):
    place = {"gpus": str(gpus), "local_rank": "1", "local_size": "2"}
    assert (
        own_gpus({"CUDA_VISIBLE_DEVICES": visible}, place).get("CUDA_VISIBLE_DEVICES") == expected
    )
