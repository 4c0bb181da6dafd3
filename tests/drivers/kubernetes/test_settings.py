"""From a config and a request to pods. No API is called."""

import json
import sys

import pytest
import yaml

from tests.drivers.batch import driver_from, job
from tests.drivers.kubernetes.kubeconfigs import write_kubeconfig
from watchbill_server.drivers import RefusedError
from watchbill_server.drivers.kubernetes import hosts, kubeconfig


def rendered(folder, queue="", **fields):
    driver = driver_from(folder, "Kubernetes", f'image = "python:3"\n{queue}')
    return list(yaml.safe_load_all(driver.render(job(**fields)).script))


def test_gpus_join_the_templates_own_resources(tmp_path):
    queue = """gpu_resource = "amd.com/gpu"
        pod_template.spec.containers = [{ resources.limits = { ephemeral-storage = "1Gi" } }]"""
    (pod,) = rendered(tmp_path, queue, gpus=2, cpu=0.25, walltime=90.5)
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"ephemeral-storage": "1Gi", "cpu": "250m", "amd.com/gpu": "2"}
    assert pod["spec"]["activeDeadlineSeconds"] == 91


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_template_saved_on_windows_is_the_same(tmp_path, encoding):
    (tmp_path / "pod.yaml").write_bytes("spec:\r\n  priorityClassName: low\r\n".encode(encoding))
    as_table = rendered(tmp_path, 'pod_template.spec.priorityClassName = "low"')
    assert rendered(tmp_path, 'pod_template = "pod.yaml"') == as_table


@pytest.mark.parametrize(
    ("queue", "words"),
    [
        ("pod_template.spec.nodeSelecter = {}", "spec.nodeSelecter; did you mean 'nodeSelector'"),
        ("pod_template.spec.containers = [{ command = ['x'] }]", "command cannot be set"),
        ("pod_template.spec.tolerations = 3", "spec.tolerations"),
        ("pod_template.spec = 3", "spec must be a table"),
        ("pod_template.kind = 'Deployment'", "give a Pod's"),
        ("pod_template = 'nonesuch.yaml'", "cannot read .*nonesuch.yaml"),
        ("namespace = 'My/Space'", "not a Kubernetes name"),
        ("partition = 'main'", "cannot honour"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, queue, words):
    with pytest.raises(ValueError, match=f"clusters.hpc.queues.main.*{words}"):
        rendered(tmp_path, queue)


@pytest.mark.parametrize("resources", [{"rack": "1"}, {"zone": "a b"}, {"zone": ""}])
def test_only_the_queues_labels_can_be_asked_for(tmp_path, resources):
    with pytest.raises(RefusedError, match=r"^resources"):
        rendered(tmp_path, "resources.zone = 'zone'", resources=resources)


def test_without_the_extra_the_config_says_what_to_install(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if ".drivers.kubernetes" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ValueError, match=r"the extra \[kubernetes\]"):
        rendered(tmp_path)
    with pytest.raises(ValueError, match="unknown key 'colour'"):
        driver_from(tmp_path, "dummy", "colour = 1")


def test_the_context_is_found_among_the_files_in_kubeconfig(tmp_path, monkeypatch):
    (tmp_path / "first").write_text("current-context: b\nclusters: null")
    second = {
        "contexts": [{"name": "b", "context": {"cluster": "c", "user": "u", "namespace": "n"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    (tmp_path / "second").write_text(json.dumps(second))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/first:{tmp_path}/second")
    assert kubeconfig.load(None, "").namespace == "n"
    with pytest.raises(RefusedError, match="no context 'bb'"):
        kubeconfig.load(None, "bb")


def test_the_first_file_to_define_a_name_wins_and_has_its_paths_beside_it(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/users").write_text("users: [{name: a, user: {tokenFile: token}}]")
    (tmp_path / "empty").touch()
    write_kubeconfig(tmp_path, {"server": "https://127.0.0.1:1"}, {"token": "shadowed"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "empty:own/users:kubeconfig")
    user = kubeconfig.load(None, "").user
    assert (user.token, user.token_file) == (None, str(tmp_path / "own/token"))


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({}, {"auth-provider": {"name": "oidc"}}, "`auth-provider` is not supported"),
        ({}, {"as": "a", "as-group": ["b"]}, "`as-group` is not .* did you mean 'as-groups'"),
        ({}, {"as-groups": ["b"]}, "`as-groups` needs `as`"),
        ({}, {"as": "a", "as-groups": "the-secret"}, "Expected `array`.*as-groups"),
        ({}, {"client-certificate-data": "the-secret"}, "needs `client-key`"),
        ({}, {"username": "a"}, "`username` needs `password`"),
        ({"tls-pin": "a"}, {}, "`tls-pin` is not supported"),
        ({"certificate-authority": "a", "insecure-skip-tls-verify": True}, {}, "exclude each"),
        ({"certificate-authority": "nonesuch"}, {}, "cannot read .*nonesuch"),
        ({"server": ""}, {}, "`server` is missing"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused_by_name(tmp_path, cluster, user, words):
    path = write_kubeconfig(tmp_path, {"server": "https://127.0.0.1:1", **cluster}, user)
    with pytest.raises(RefusedError, match=words) as refusal:
        kubeconfig.load(path, "")
    assert "the-secret" not in str(refusal.value)


def test_a_broken_kubeconfig_is_not_quoted(tmp_path):
    (tmp_path / "broken").write_text("users:\n  token: [the-secret")
    with pytest.raises(RefusedError, match="line 2") as refusal:
        kubeconfig.load(tmp_path / "broken", "")
    assert "the-secret" not in str(refusal.value)


def test_hosts_are_those_that_the_selector_reaches_less_what_pods_hold(tmp_path):
    def node(name, pool, **spec):
        status = {"allocatable": {"cpu": "7910m", "memory": "16Gi", "nvidia.com/gpu": "4"}}
        status["conditions"] = [{"type": "Ready", "status": "True"}]
        return {
            "metadata": {"name": name, "labels": {"pool": pool}},
            "spec": spec,
            "status": status,
        }

    def needing(**requests):
        return {"resources": {"requests": requests}}

    queues = driver_from(
        tmp_path, "kubernetes", "pod_template.spec.nodeSelector.pool = 'a'"
    ).site.queues
    tainted = node("tainted", "a", taints=[{"key": "theirs", "effect": "NoSchedule"}])
    spec = {"containers": [needing(cpu="1", **{"nvidia.com/gpu": "1"}), needing(memory="1Gi")]}
    spec |= {"nodeName": "used", "initContainers": [needing(cpu="2")]}
    nodes = [node("used", "a"), node("other", "b"), tainted]
    seen = hosts.hosts_of(nodes, [hosts.usage_of({"spec": spec})], queues)
    assert [(one.name, one.free_cpu, one.free_memory_bytes, one.free_gpus) for one in seen] == [
        ("used", 5.91, 15 * 2**30, 3),
        ("tainted", 0, 0, 0),
    ]
