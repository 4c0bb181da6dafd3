"""`watchbill doctor` against the usual causes, each brought about for real."""

import json
from types import SimpleNamespace

from tests.support import run_cli
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN


def findings(service, *args):
    words = ["doctor", "--json", f"--timeout={PATIENCE}", *args]
    done = run_cli(service, *words, check=False, timeout=3 * PATIENCE)
    print(done.stdout, done.stderr)
    return {each["subject"]: each for each in map(json.loads, done.stdout.splitlines())}


def test_each_queue_gets_its_own_finding(user):
    found = findings(user.service, "hpc")
    assert found["hpc"]["message"] == "2 of 2 take jobs."
    assert found["hpc/main"]["outcome"] == "ok"
    assert found["hpc/no_runner"]["cause"] == "runner_not_started"
    assert "/opt/nowhere/python': No such file" in found["hpc/no_runner"]["message"]
    assert found["hpc/misnamed"]["cause"] == found["hpc/closed"]["cause"] == "refused"
    assert "YARN has no queue 'nonesuch'" in found["hpc/misnamed"]["message"]
    assert "'closed' is stopped" in found["hpc/closed"]["message"]


def test_a_wrong_queue_is_found_with_no_service(scheduler, tmp_path):
    (tmp_path / "config.toml").write_text(scheduler.config("[clusters.hpc.queues.mian]"))
    nobody = SimpleNamespace(env={"WATCHBILL_STATE_DIR": str(tmp_path)})
    found = findings(nobody, f"--config={tmp_path}/config.toml")
    assert found["hpc"]["outcome"] == "ok" and "hpc/main" not in found
    assert "did you mean 'main'" in found["hpc/mian"]["message"]


def test_each_cluster_that_is_set_up_wrongly_is_told_its_cure(scheduler, own_service):
    def cluster(name, url, setting=""):
        return f"""
            [clusters.{name}]
            driver = "yarn"
            resource_managers = "{url}"
            {setting}
            [clusters.{name}.queues.main]
        """

    web = scheduler.urls[0]
    config = cluster("closed_port", "login:20099")
    config += cluster("rpc_port", f"login:{scheduler.port}")
    config += cluster("no_jdk", web, 'java_home = "/opt/nowhere"')
    config += cluster("stranger", web, 'user = "stranger"')
    found = findings(own_service(config=config, args=LISTEN))
    assert "login:20099 cannot be reached" in found["closed_port"]["message"]
    assert "has the web address" in found["rpc_port"]["message"]
    assert "/opt/nowhere/bin/javac: No such file" in found["no_jdk/main"]["message"]
    assert "check java_home" in found["no_jdk/main"]["message"]
    assert "stranger does not have permission" in found["stranger/main"]["message"]
