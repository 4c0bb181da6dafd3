"""What a request turns into, and what a job is given."""

import os
import stat
import sys
from pathlib import Path

import pytest

from tests.support import HTTP_SERVER, SLEEP, fetch, is_running, run_cli
from tests.systems.batch import machines
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import until
from watchbill import ClusterBackend, InvalidArgumentError, NodeFailedError, NodeRole, Template

AWKWARD = ['it\'s "so"', "a\n#SBATCH --hold\n#$ -h", "$(touch ~/run)", "`touch ~/run`", "a --hold"]


def environment_in(output):
    return dict(pair.split("=", 1) for pair in output.split("\0") if pair)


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
        assert address.startswith("10.88.") and fetch(address)
        assert user.jobs() == {first.job_id}
        await backend.reconstruct_worker(address)
        assert fetch(address) and not is_running(first.pid)
        await backend.release_worker(address)
    until(lambda: not user.jobs())


def test_a_job_has_its_own_variables_and_the_services_but_none_of_its_secrets(user):
    seen = environment_in(user.output_of(["env", "-0"], queue="prepared"))
    assert seen[user.scheduler.job_id_variable] == user.nodes()[0].job_id
    assert not [name for name, value in seen.items() if value == "987654"]
    assert seen["OF_THE_SERVICE"] == user.service.env["OF_THE_SERVICE"]
    assert seen["FROM_SETUP"] == "a b"
    assert user.scheduler.env.items() <= seen.items()
    assert "WATCHBILL_TOKEN_FILE" not in seen and user.service.token not in seen.values()


def test_words_and_variables_arrive_unchanged(user):
    env = {f"V{number}": text for number, text in enumerate(AWKWARD)}
    script = 'printf "%s\\0" "$(id -u)" "$@" "$V0" "$V1" "$V2" "$V3" "$V4"'
    output = user.output_of(["sh", "-c", script, "-", *AWKWARD], env=env)
    assert output.split("\0")[:-1] == [str(machines.UID), *AWKWARD, *AWKWARD]
    assert not (machines.HOME / "run").exists()


def test_nothing_that_a_user_writes_becomes_a_directive(user, wrappers):
    for text in AWKWARD:
        for field, value in [("account", text), ("qos", text), ("resources", {"licenses": text})]:
            with pytest.raises(InvalidArgumentError, match=field):
                user.ask(**{field: value})
    assert not wrappers.calls(user.scheduler.submit_command)
    node = user.request(account="physics.2")
    assert "physics.2" in user.scheduler.all_that_is_shown(node.job_id)


def test_a_refusal_comes_in_the_schedulers_words(user):
    options = {"command": SLEEP, "resources": {"licenses": "nonesuch"}}
    with pytest.raises(NodeFailedError, match=user.scheduler.unknown_licence) as failure:
        user.request(**options)
    assert failure.value.node.reason == "submit_refused"
    if user.scheduler.has_dry_run:
        check = user.client.check_request(user.app, **options)
        assert check.feasibility == "never" and user.scheduler.unknown_licence in check.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory_bytes": "500GiB"}, "memory: 500 GiB"),
        ({"walltime": "2h"}, "walltime: 2 hours .* 1 hour"),
        ({"cpu": 9}, "cpu: 9 .* 8"),
        ({"gpus": 3}, "gpus: 3 .* 2"),
        ({"preemptible": True, "queue": "misnamed"}, "preemptible"),
    ],
)
def test_what_can_never_run_is_refused_at_once(user, options, words):
    check = user.client.check_request(user.app, command=SLEEP, **options)
    with pytest.raises(InvalidArgumentError, match=words) as refusal:
        user.ask(**options)
    assert check.feasibility == "never" and check.message in str(refusal.value)


def test_the_dry_run_shows_what_is_then_submitted(user, wrappers, tmp_path):
    options = {"command": SLEEP, "cpu": 2, "memory_bytes": "1GiB", "walltime": "5m"}
    check = user.client.check_request(user.app, **options)
    assert check.feasibility == "now" and not user.jobs()
    submit = user.scheduler.submit_command
    wrappers.inject(submit, f'cp "${{@: -1}}" {tmp_path}/script')
    user.request(**options)
    (job,) = user.client.list_jobs()
    pretend = Path(check.submit_command[-1]).stem
    assert (tmp_path / "script").read_text() == check.script.replace(pretend, job.id)
    assert wrappers.calls(submit)[-1] == " ".join(check.submit_command[1:]).replace(pretend, job.id)


def test_no_other_user_can_read_a_ticket_or_the_environment(user):
    node = user.request()
    (file,) = user.folder.glob("*.ticket")
    secrets = [file.read_bytes(), b"OF_THE_SERVICE"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    shown = [user.scheduler.all_that_is_shown(node.job_id).encode()]
    shown.append(user.scheduler.run("ps", "-e", "-ww", "-o", "args").encode())
    for folder, inner, names in os.walk(user.scheduler.folder):
        inner[:] = [name for name in inner if os.stat(f"{folder}/{name}").st_mode & stat.S_IXOTH]
        paths = [path for name in names if (path := Path(folder, name)).is_file()]
        shown += [path.read_bytes() for path in paths if path.stat().st_mode & stat.S_IROTH]
    assert not [secret for secret in secrets if any(secret in text for text in shown)]
    assert secrets[0] not in Path(f"/proc/{node.pid}/environ").read_bytes()


@pytest.mark.parametrize(
    ("queue", "exit_code", "words"),
    [
        ("bad_setup", 1, "module: command not found\nwatchbill: the setup of this queue failed"),
        ("no_runner", 127, "/opt/nowhere/python: No such file"),
    ],
)
def test_a_job_that_never_calls_says_why(user, queue, exit_code, words):
    ended = user.until_ended(*user.ask(queue=queue))
    assert (ended.state, ended.reason, ended.exit_code) == ("failed", "job_ended", exit_code)
    assert words in ended.log_tail and "unreached" not in ended.log_tail


def test_one_of_five_workers_exits_before_it_is_ready(user, tmp_path):
    script = f'mkdir {tmp_path}/first && echo no licence && exit 3; exec "$@"'
    user.ask(5, ["sh", "-c", script, "-", *HTTP_SERVER])
    until(lambda: len(user.nodes("ready")) == 4)
    (failed,) = until(lambda: user.nodes("failed"))
    assert (failed.reason, failed.exit_code) == ("exited_before_ready", 3)
    assert "no licence" in failed.log_tail


def test_compute_hosts_name_their_interfaces_differently(user):
    node = user.request(HTTP_SERVER, queue="fast_network")
    assert node.address.rpartition(":")[0] in [host.ip for host in user.scheduler.machines]
    with pytest.raises(NodeFailedError, match=f"(?s)eth7.*{machines.INTERFACE}"):
        user.request(HTTP_SERVER, queue="wrong_network")


def test_queued_nodes_give_the_schedulers_reason(user):
    user.scheduler.occupy("node3")
    until(user.scheduler.running)
    user.ask(4, cpu=8)
    running = until(lambda: len(ready := user.nodes("ready")) == 2 and ready)
    until(
        lambda: any(user.scheduler.no_room in n.scheduler_reason for n in user.nodes("submitted"))
    )
    for node in [user.until_queued(node) for node in user.nodes("submitted")]:
        user.client.release_worker(user.app, node.id)
    until(lambda: user.jobs() == {node.job_id for node in running})
    assert [node.pid for node in user.nodes("ready")] == [node.pid for node in running]


def test_hosts_show_what_jobs_hold(user):
    def hosts():
        return {
            host.name: (host.total_cpu, host.free_cpu, host.total_gpus, host.free_gpus)
            for host in user.client.list_hosts("hpc")
        }

    node = user.request(cpu=3, gpus=1, resources={"fast": "yes"})
    assert node.host == "node1"
    # Torque does not say which GPUs are in use.
    first = (8, 5, 2, int(user.scheduler.driver != "torque"))
    until(lambda: hosts() == {"node1": first, "node2": (8, 8, 0, 0), "node3": (8, 8, 0, 0)})


def test_a_preferred_host_is_used_if_it_has_room_and_never_waited_for(user):
    assert user.request(cpu=8, preferred_hosts=["nonesuch", "node2"]).host == "node2"
    assert user.request(preferred_hosts=["node2"]).host != "node2"
    # Both find the host free, and only one can have it.
    user.client.delete_app(user.app)
    until(lambda: not user.jobs())
    user.ask(2, cpu=8, preferred_hosts=["node2"])
    until(lambda: len(user.nodes("ready")) == 2)


def test_the_doctor_finds_a_five_line_config_healthy(scheduler, own_service):
    config = f"""
        [clusters.hpc]
        driver = "{scheduler.driver}"
        [clusters.hpc.queues.main]
        max_cpu = 8
        total_nodes = 20
    """
    service = own_service(
        config=config, args=[f"--listen={machines.LOGIN_IP}:0"], env=scheduler.env
    )
    run_cli(service, "doctor", "hpc")
    run_cli(service, "request", "demo", "--", sys.executable, "-c", "print('hello')")
