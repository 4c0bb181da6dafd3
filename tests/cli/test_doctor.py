import dataclasses
import signal

import pytest

from tests.cli.conftest import objects
from tests.support import eventually
from watchbill import Node, NodeState
from watchbill._convert.decode import decode
from watchbill.v1 import node_pb2
from watchbill_server.commands import diagnosis
from watchbill_server.commands.etcd_fixes import RECOMMENDED, unfixed_faults


def causes(result, check):
    return [(f["outcome"], f["cause"]) for f in objects(result) if f["check"] == check]


def test_a_sound_service_passes(call, client):
    result = call("doctor", "--json", "--timeout", "2m")
    assert causes(result, "hosts") == causes(result, "job") == [("ok", "")]
    assert client.get_status().store.version in result.stdout
    assert client.list_nodes("doctor") == []
    assert "did you mean 'local'" in call("doctor", "locl", status=1).stderr


def test_a_token_that_may_not_send_a_job_is_no_failure(call, service, client, app):
    env = service.env | {"WATCHBILL_TOKEN": client.create_token(app, "read").token}
    assert causes(call("doctor", "--json", env=env), "job") == [("warning", "not_permitted")]


def test_a_full_queue_warns_and_a_refusal_fails(call, pretend):
    slow = call("doctor", "slow", "--timeout", "2", "--json", env=pretend.env)
    assert causes(slow, "job") == [("warning", "queue_full")]
    strict = call("doctor", "strict", env=pretend.env, status=1)
    assert "failed   job strict/default: The scheduler refused" in strict.stdout
    assert "refuse_every = 1" in strict.stdout
    with pretend.client() as client:
        assert client.list_nodes() == []


def test_an_interrupt_leaves_nothing_behind(cli_for, pretend):
    with pretend.client() as client:
        doctor = cli_for(pretend.env).start("doctor", "slow", "--timeout", "1h")
        doctor.says("Waiting for 1 job")
        eventually(client.list_jobs)
        doctor.send_signal(signal.SIGINT)
        assert doctor.ends() == 130
        assert client.list_nodes() == client.list_jobs() == []


def test_a_config_is_checked_with_no_service(call, cli_alone, pretend, tmp_path):
    def check(text, status):
        (tmp_path / "config.toml").write_text(text)
        flags = ["--config", str(tmp_path / "config.toml"), "--json"]
        return call("doctor", *flags, env=cli_alone.env, status=status)

    sound = check(pretend.config, 0)
    assert causes(sound, "service") == [("warning", "service_not_running")]
    assert causes(sound, "hosts") == 3 * [("ok", "")]
    assert (
        "did you mean 'start_delay'" in check(pretend.config.replace("_delay", "_dlay"), 1).stdout
    )
    assert "tls.cert: cannot read" in check('[tls]\ncert = "no.pem"\nkey = "no.key"', 1).stdout
    assert "watchbill serve" in call("doctor", env=cli_alone.env, status=1).stdout


def test_a_config_that_is_not_in_use_is_noticed(call, pretend, tmp_path):
    (tmp_path / "config.toml").write_text("")
    flags = ["strict", "--config", str(tmp_path / "config.toml"), "--json"]
    result = call("doctor", *flags, env=pretend.env, status=1)
    assert causes(result, "config") == [("ok", ""), ("warning", "config_not_in_use")]


def test_each_etcd_is_told_its_own_faults():
    assert [unfixed_faults(version) for version in [*RECOMMENDED.split(","), "3.7.0"]] == 3 * [[]]
    assert unfixed_faults("3.6.13") == ["ways around its access checks"]
    assert "members whose data disagree" in unfixed_faults("3.5.1")
    assert "members whose data disagree" not in unfixed_faults("3.4.16")
    outcomes = [diagnosis.of_etcd(v, embedded=True).outcome for v in ("3.4.16", "", "3.6.17")]
    assert outcomes == ["warning", "warning", "ok"]


@pytest.mark.parametrize(
    ("state", "reason", "words", "around", "cause"),
    [
        ("submitted", "waiting_for_runner", "", {}, "no_route"),
        ("failed", "walltime", "", {}, "no_route"),
        ("failed", "lost", "", {"advertised": ["[::1]:7400"]}, "loopback_advertised"),
        ("failed", "job_ended", "FAILED", {}, "runner_not_started"),
        ("failed", "preempted", "", {}, "job_failed"),
        ("failed", "submit_refused", "Invalid account", {}, "wrong_account"),
        ("failed", "submit_refused", "hpc/projects is closed", {}, "refused"),
        ("submitted", "waiting_for_scheduler", "AccountNotAllowed", {}, "wrong_account"),
        ("submitted", "waiting_for_scheduler", "Job's account not known", {}, "wrong_account"),
        ("submitted", "waiting_for_scheduler", "MaxJobsPerAccount", {}, "queue_full"),
        ("submitted", "waiting_for_scheduler", "", {"has_hosts": False}, "no_hosts"),
        ("submitted", "scheduler_unreachable", "", {}, "scheduler_failed"),
        ("submitted", "scheduler_state_unknown", "Eqw", {}, "job_stuck"),
        ("pending", "waiting_for_quota", "", {}, "queue_full"),
    ],
)
def test_what_became_of_the_job_gives_the_cause(state, reason, words, around, cause):
    node = decode(Node, node_pb2.Node(reason=reason, message=words, scheduler_reason=words))
    usual = diagnosis.QueueContext("hpc/projects", ["login:7400"], has_hosts=True)
    finding = diagnosis.of_job(
        dataclasses.replace(node, state=NodeState(state)), usual._replace(**around)
    )
    assert (finding.cause, finding.outcome == "warning") == (cause, cause == "queue_full")
