"""What a request turns into, and what its pod is given."""

import base64
import json

import pytest
import yaml

from tests.support import SLEEP, fetch
from tests.systems.batch.test_long_jobs import (  # noqa: F401
    test_a_node_has_its_warning_its_log_file_and_its_grace,
)
from tests.systems.batch.user import until
from tests.systems.kubernetes.cluster import HOST, HOST_CPUS, PATIENCE
from tests.systems.kubernetes.user import HTTP_SERVER
from watchbill import ClusterBackend, InvalidArgumentError, NodeRole, Template


async def test_the_six_methods_of_the_back_end(user, monkeypatch):
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(user.service.state_dir))
    user.client.apply_app(user.app, workers={"default": Template(command=HTTP_SERVER)})
    lookup = f"{user.service.address}/{user.app}"
    async with await ClusterBackend.create(NodeRole.SUPERVISOR, lookup, "login:8786") as backend:
        await backend.mark_ready()
        assert await backend.get_supervisors() == ["login:8786"]
        assert await anext(backend.watch_supervisors()) == ["login:8786"]
        address = await backend.request_worker(1, 256 * 2**20, PATIENCE)
        (first,) = user.nodes()
        assert address.startswith("10.97.") and fetch(address)
        assert (first.host, user.jobs()) == (HOST, {first.job_id})
        await backend.reconstruct_worker(address)
        assert fetch(address) and user.now(first).pid != first.pid
        await backend.release_worker(address)
    user.until_nothing_is_left()


def test_a_pod_has_what_was_asked_and_what_the_dry_run_showed(user):
    script = "df -k /dev/shm; ls /var/run/secrets; python3 -c 'import watchbill'; exec sleep 600"
    options = {"command": ["sh", "-c", script], "cpu": 1.5, "memory_bytes": "1GiB"}
    check = user.client.check_request(user.app, **options)
    assert check.feasibility == "now" and not user.pods()
    node = user.request(**options)
    (pod,), (secret,) = user.pods(), user.secrets()
    shown = yaml.safe_load(check.script)
    (container,) = pod["spec"]["containers"]
    assert container["command"] == shown["spec"]["containers"][0]["command"]
    amounts = {"cpu": "1500m", "memory": "1Gi"}
    assert container["resources"] == {"requests": amounts, "limits": amounts}
    until(lambda: "No module named 'watchbill'" in user.log(node))
    assert f" {2**20} " in user.log(node) and "secrets: No such file" in user.log(node)
    assert base64.b64decode(secret["data"]["ticket"]).decode() not in json.dumps(pod)
    (host,) = user.client.list_hosts("k8s")
    assert (host.total_cpu, host.free_cpu) == (HOST_CPUS, pytest.approx(HOST_CPUS - 1.5, abs=0.02))


def test_the_template_and_setup_reach_the_command_and_a_sidecar_ends_with_it(user):
    says = ["sh", "-c", 'echo "$(id -u) $FROM_SETUP $FROM_TEMPLATE"']
    assert user.output_of(says, queue="prepared") == "1234 a b yes\n"
    user.until_nothing_is_left()


def test_an_image_with_only_python_and_pip_gets_the_runners_packages(user):
    lacks_grpc = "import importlib.util as u; print(u.find_spec('grpc'))"
    assert user.output_of(["python3", "-c", lacks_grpc], queue="pip") == "None\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpu": HOST_CPUS + 1}, f"cpu: {HOST_CPUS + 1} .* {HOST_CPUS}"),
        ({"memory_bytes": "90TiB"}, "memory: 90 TiB"),
        ({"gpus": 1}, "gpus: 1 .* 0"),
        ({"account": "physics"}, "account"),
    ],
)
def test_what_can_never_run_is_refused_at_once(user, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        user.ask(**options)


def test_a_queue_that_grows_takes_what_no_host_holds_and_says_why_it_waits(user):
    (large,) = user.ask(cpu=64, queue="elastic")
    (far,) = user.ask(resources={"zone": "north"}, queue="elastic")
    for node, words in ((large, "Insufficient cpu"), (far, "affinity/selector")):
        until(lambda node=node, words=words: words in user.now(node).scheduler_reason)
        assert user.now(node).scheduler_reason.startswith("Unschedulable: ")


def test_a_wrong_namespace_is_refused_in_the_apis_words(user):
    check = user.client.check_request(user.app, command=SLEEP, queue="misnamed")
    ended = user.until_ended(*user.ask(queue="misnamed"))
    assert (check.feasibility, ended.reason) == ("never", "submit_refused")
    assert all('namespaces "nonesuch" not found' in one.message for one in (check, ended))
