"""`watchbill doctor` against the usual causes, each brought about for real."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support import run_cli
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN, config_for, until
from watchbill_server.testing import Service

UNROUTED = "10.77.0.1"
MISCONFIGURED = """
[clusters.hpc.queues.no_runner]
partition = "main"
runner_command = "/opt/nowhere/python -m watchbill.runner"
[clusters.hpc.queues.misnamed]
partition = "nonesuch"
"""
WRONG_ACCOUNT = 'partition = "physics"\naccount = "chemistry"'


@pytest.fixture
def serve(scheduler, tmp_path):
    def serve(*args, queues="", main=""):
        return Service(tmp_path, config=config_for(scheduler, queues, main=main), args=args)

    return serve


def examine(service, scheduler, *, timeout, status, bystanders=()):
    """The findings on jobs by queue, or on hosts by cluster. No job may be left."""
    done = run_cli(service, "doctor", "hpc", "--json", f"--timeout={timeout}", check=False)
    print(done.stdout, done.stderr)
    assert done.returncode == status
    until(lambda: scheduler.jobs().keys() == set(bystanders))
    return {each["subject"]: each for each in map(json.loads, done.stdout.splitlines())}


def test_each_queue_gets_its_own_finding(serve, scheduler):
    with serve(*LISTEN, queues=MISCONFIGURED) as service:
        found = examine(service, scheduler, timeout=PATIENCE, status=1)
    assert found["hpc"]["message"] == "3 of 3 take jobs."
    assert found["hpc/main"]["outcome"] == "ok"
    assert found["hpc/no_runner"]["cause"] == "runner_not_started"
    assert "/opt/nowhere/python: No such file" in found["hpc/no_runner"]["message"]
    assert found["hpc/misnamed"]["cause"] == "refused"
    assert "nonesuch" in found["hpc/misnamed"]["message"]


def test_a_loopback_address(serve, scheduler):
    with serve() as service:
        found = examine(service, scheduler, timeout=20, status=1)["hpc/main"]
    assert found["cause"] == "loopback_advertised"
    assert "--advertise" in found["cure"]


def test_no_route_from_the_compute_hosts(serve, scheduler):
    scheduler.administer("ip", "address", "add", f"{UNROUTED}/32", "dev", "lo")
    for host in scheduler.machines:
        scheduler.administer("ip", "-netns", host.network, "route", "add", "blackhole", UNROUTED)
    with serve(f"--listen={UNROUTED}:0") as service:
        found = examine(service, scheduler, timeout=20, status=1)["hpc/main"]
    assert found["cause"] == "no_route"
    assert UNROUTED in found["message"]


def test_a_wrong_account(serve, scheduler):
    partition = "PartitionName=physics"
    scheduler.administer("scontrol", "create", partition, "Nodes=ALL", "AllowAccounts=physics")
    try:
        with serve(*LISTEN, main=WRONG_ACCOUNT) as service:
            found = examine(service, scheduler, timeout=20, status=1)["hpc/main"]
    finally:
        scheduler.administer("scontrol", "delete", partition, check=False)
    assert found["cause"] == "wrong_account"
    assert "physics allows physics" in found["message"]


def test_a_full_queue_is_a_warning_and_an_interrupt_leaves_no_job(serve, scheduler):
    others = {scheduler.occupy(host.name) for host in scheduler.machines}
    until(lambda: scheduler.running() == others)
    with serve(*LISTEN) as service:
        found = examine(service, scheduler, timeout=15, status=0, bystanders=others)["hpc/main"]
        assert (found["outcome"], found["cause"]) == ("warning", "queue_full")
        command = [sys.executable, "-m", "watchbill", "doctor", "--timeout=1h"]
        with subprocess.Popen(command, env=service.env) as doctor:
            try:
                until(lambda: scheduler.jobs().keys() > others)
            finally:
                doctor.send_signal(signal.SIGINT)
        assert doctor.returncode == 130
        assert scheduler.jobs().keys() == others


def test_a_controller_that_is_down(serve, scheduler):
    with serve(*LISTEN) as service:
        scheduler.stop_controller()
        try:
            done = run_cli(service, "doctor", check=False)
        finally:
            scheduler.start_controller()
    # Its hosts take no jobs until they have reported to it again.
    until(lambda: scheduler.run("sinfo", "--noheader", "-p", "main", "--format=%t") == "idle\n")
    assert done.returncode == 1
    assert "failed   hosts hpc:" in done.stdout
    assert "Unable to contact slurm controller" in done.stdout


def test_commands_that_are_missing_are_found_with_no_service(scheduler, tmp_path):
    (tmp_path / "config.toml").write_text(config_for(scheduler))

    def doctor(path):
        command = [sys.executable, "-m", "watchbill", "doctor", "--config=config.toml"]
        env = {"PATH": path, "WATCHBILL_STATE_DIR": str(tmp_path)}
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    sound, missing = doctor("/usr/bin:/bin"), doctor("/nowhere")
    assert (sound.returncode, missing.returncode) == (0, 1), sound.stdout + sound.stderr
    assert "3 of 3 take jobs" in sound.stdout
    assert "sbatch" in missing.stdout
