"""A request with a field that some part is too old for is refused, and never run without it."""

from pathlib import Path

import pytest

from tests.support import SLEEP
from tests.systems.batch.user import LISTEN, config_for, until
from tests.systems.upgrade.releases import NEW, OLD, runner_of
from watchbill import FailedPreconditionError

NEXT = {"PYTHONPATH": str(Path(__file__).with_name("next_release"))}
"""With this environment, today's code has the field `colour`."""
REQUEST = "request_worker('shop', command=['sleep', '600'], colour='red')"
EVERY_WAY = [
    REQUEST,
    "request_workers('shop', 2, command=['true'], colour='red')",
    "create_node_set('shop', 2, command=['true'], colour='red')",
    "check_request('shop', command=['true'], colour='red')",
    "apply_app('shop', workers={'default': {'command': ['true'], 'colour': 'red'}})",
]
PROGRAM = """
import sys, watchbill
with watchbill.Client() as client:
    for call in sys.argv[1:]:
        try:
            print("OK", getattr(eval(f"client.{call}"), "id", ""))
        except watchbill.WatchbillError as error:
            print(error.reason, repr(str(error)))
"""


def next_client(service, *calls, **env):
    """Makes the calls with the next release's client. Returns a line for each outcome."""
    return service.run(NEW, "-c", PROGRAM, *calls, **NEXT, **env).splitlines()


def assert_all_refused(service, naming):
    outcomes = next_client(service, *EVERY_WAY)
    assert [line.split()[0] for line in outcomes] == ["REPLICA_TOO_OLD"] * len(EVERY_WAY)
    assert all("colour" in line and naming in line for line in outcomes), outcomes
    assert service.json(NEW, "ls", "--all") == []


@pytest.mark.parametrize("python", [OLD, NEW], ids=["0.1.0", "today"])
def test_an_older_service(replica, python):
    service = replica(python)
    assert_all_refused(service, service.address)
    assert next_client(service, "request_worker('shop', command=['true'])")[0].startswith("OK")


def test_todays_client_against_the_first_release(replica):
    service = replica(OLD)
    with service.client() as client, pytest.raises(FailedPreconditionError, match="too old"):
        client.list_jobs(include_foreign=True)
    assert service.json(NEW, "jobs", "--unrecorded") == []


def test_an_older_replica_that_is_live_or_comes_later(replica, etcd):
    options = {"args": ["--etcd", etcd.url]}
    newest, old = replica(NEW, env=NEXT, **options), replica(OLD, **options)
    assert_all_refused(newest, old.address)
    status = newest.cli(NEW, "status")
    assert "Replicas run different versions" in status
    assert f"{old.address} has 0.1.0 and lacks " in status

    old.stop()
    assert next_client(newest, REQUEST)[0].startswith("OK")
    with pytest.raises(RuntimeError, match="Upgrade to the newer watchbill"):
        old.start()
    with pytest.raises(RuntimeError, match="The app shop uses field 999 of Template"):
        replica(NEW, **options)
    assert "different versions" not in newest.cli(NEW, "status")
    newest.stop()
    newest.start()
    assert [node["state"] for node in newest.json(OLD, "ls")] == ["ready"]


def test_a_warm_slot_of_an_older_runner_is_passed_over(replica):
    service = replica(OLD)
    with service.client() as client:
        until(lambda: client.get_queue("local/default").warm_slots == 2)
        service.kill()
        service.python = NEW
        service.env |= NEXT
        service.start()
        until(lambda: client.get_queue("local/default").warm_slots == 2)
        [outcome] = next_client(service, REQUEST)
        assert runner_of(client.get_node("shop", outcome.removeprefix("OK "))) == NEW
        assert runner_of(client.request_worker("shop", command=SLEEP)) == OLD


def test_a_job_that_starts_an_older_runner_runs_nothing(replica, scheduler, tmp_path):
    config = config_for(scheduler, main=f'runner_command = "{OLD} -I -m watchbill.runner"')
    service = replica(NEW, config=config, args=LISTEN, env=NEXT)
    ran = tmp_path / "ran"
    [outcome] = next_client(service, f"request_worker('a', command=['touch', '{ran}'], colour='b')")
    assert "(runner_too_old)" in outcome
    assert "too old for Assignment.colour" in outcome
    assert not ran.exists()
    with service.client() as client:
        assert runner_of(client.request_worker("a", command=SLEEP)) == OLD
        client.down("a")


def test_a_new_field_needs_the_launch_scope(replica):
    service = replica(NEW, env=NEXT)
    with service.client() as client:
        token = client.create_token("ci", "allocate").token
    assert next_client(service, EVERY_WAY[-1]) == ["OK "]
    # The Python types lack the field, so the message is read as it comes.
    program = """if True:
        import asyncio, watchbill
        from watchbill.v1.app_pb2 import GetAppRequest
        async def main():
            async with watchbill.AsyncClient() as client:
                answer = await client._connection.call(GetAppRequest(app="shop"))
                print(answer.app.workers["default"].colour)
        asyncio.run(main())
    """
    assert service.run(NEW, "-c", program) == "red\n"
    assert service.run(NEW, "-c", program, WATCHBILL_TOKEN=token) == "\n"
    calls = ("request_worker('shop', colour='blue')", "request_workers('shop', 1, cpu=1)")
    refused, allowed = next_client(service, *calls, WATCHBILL_TOKEN=token)
    assert refused.startswith("SCOPE_TOO_LOW")
    assert "Giving colour" in refused
    assert allowed == "OK "
