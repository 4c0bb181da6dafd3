import asyncio
import dataclasses
import os
import shutil
import signal
import subprocess

import pytest

from tests.store.etcd.test_embedded import etcd_of
from tests.store.state_folder.hosts import service_on
from tests.support import eventually, is_running, run_cli
from watchbill import UnavailableError
from watchbill_server.config import load_config
from watchbill_server.errors import StoreError
from watchbill_server.store.etcd.client import Connection, Etcd
from watchbill_server.store.replica_lease import process_space
from watchbill_server.store.state_folder import ownership
from watchbill_server.store.state_folder.ownership import (
    FolderInUseError,
    Owner,
    Ownership,
    last_owner,
)
from watchbill_server.store.state_folder.takeover import own_state_folder


def token_names(service):
    with service.client() as client:
        return {token.name for token in client.list_tokens()}


def leave_owner(state_dir, owner):
    (state_dir / "etcd" / "owner").mkdir(parents=True)
    (state_dir / "etcd" / "owner" / owner.file_name).touch()
    return owner


@pytest.mark.slow
def test_a_second_host_is_refused_until_the_first_freezes(tmp_path):
    second = service_on("login2", tmp_path)
    with service_on("login1", tmp_path) as first, first.client(outage_timeout=0) as client:
        client.create_token("early", "read")
        with pytest.raises(RuntimeError, match=rf"on login1 \(process {first.pid}\)"):
            second.start()
        assert client.get_status().store.healthy

        # Its etcd runs on, with the data open.
        old_etcd, old_data = etcd_of(first), (first.state_dir / "etcd/data").stat()
        os.kill(first.pid, signal.SIGSTOP)
        with second:
            assert not os.path.samestat(old_data, (first.state_dir / "etcd/data").stat())
            client_file = (first.state_dir / "client.json").read_text()
            os.kill(first.pid, signal.SIGCONT)
            with pytest.raises(UnavailableError):
                client.create_token("late", "read")
            eventually(lambda: not is_running(first.pid))
            assert "A service on login2" in first.log()
            assert not is_running(old_etcd.pid)
            assert (first.state_dir / "client.json").read_text() == client_file
            assert (first.state_dir / "etcd/client:0").is_socket()
            assert {"early", "late"} & token_names(second) == {"early"}
            assert "Traceback" not in first.log() + second.log()

        for command in (
            ["status"],
            ["doctor"],
            ["doctor", f"--config={tmp_path}/login1/config.toml"],
        ):
            done = run_cli(first, *command, check=False)
            assert "was started on login2" in done.stdout + done.stderr


@pytest.mark.slow
def test_release_0_1_0_is_left_alone_on_another_host_and_taken_over_on_its_own(tmp_path):
    with service_on("login1", tmp_path) as first:
        with first.client() as client:
            client.create_token("early", "read")
        first.kill()
        # That release leaves all the same behind, except for this.
        shutil.rmtree(first.state_dir / "etcd/owner")
        with pytest.raises(RuntimeError, match=r"on login1 .* release 0\.1\.0"):
            service_on("login2", tmp_path).start()
        assert "early" in token_names(first.start())


@pytest.fixture
def quick(monkeypatch):
    for name, seconds in {"RENEW_EVERY": 0.02, "HELD_FOR": 0.1, "TAKEN_AFTER": 0.2}.items():
        monkeypatch.setattr(ownership, name, seconds)


async def test_of_several_successors_one_wins(tmp_path, quick, monkeypatch):
    monkeypatch.setattr(ownership.fcntl, "flock", lambda *_: None)
    dead = leave_owner(tmp_path, Owner("gone,%/", 1, "other"))
    assert last_owner(tmp_path) == dead
    rivals = [Ownership(tmp_path) for _ in range(4)]
    for number, rival in enumerate(rivals):
        rival.owner = dataclasses.replace(rival.owner, host=f"login{number}")
    ends = await asyncio.gather(*(one.acquire(dead) for one in rivals), return_exceptions=True)
    for rival in rivals:
        rival.release()
    assert ends.count(None) == 1
    assert {end.owner.host for end in ends if end} == {f"login{ends.index(None)}"}


async def test_a_stale_view_of_the_folder_deposes_nobody(tmp_path, quick, monkeypatch):
    alive = leave_owner(tmp_path, Owner("login1", 1, "other", renewals=9))
    cached = dataclasses.replace(alive, renewals=3)
    monkeypatch.setattr(ownership, "last_owner", lambda _: cached)
    late = Ownership(tmp_path)
    with pytest.raises(FolderInUseError, match="on login1"):
        await late.acquire(cached)
    late.release()
    assert last_owner(tmp_path) == alive


@pytest.mark.parametrize("end", ["crash", "reboot", "stop elsewhere"])
async def test_an_owner_that_is_known_to_have_ended_is_not_waited_for(tmp_path, monkeypatch, end):
    monkeypatch.setattr(asyncio, "sleep", None)
    with subprocess.Popen(["true"]) as gone:
        host = os.uname().nodename
    owners = {
        "crash": Owner(host, gone.pid, process_space()),
        "reboot": Owner(host, 1, "earlier boot"),
        "stop elsewhere": Owner("login2", 1, "other", released=True),
    }
    last = leave_owner(tmp_path, owners[end])
    os.utime(tmp_path / "etcd/owner", (0, 0))
    successor = Ownership(tmp_path)
    await successor.acquire(last)
    successor.release()
    assert successor.owner.must_copy == (end == "reboot")


@pytest.mark.parametrize("left", [["data"], ["data", "data.copy"], ["data.copy"]])
async def test_a_takeover_that_was_cut_short_is_finished(tmp_path, left):
    leave_owner(tmp_path, Owner("login2", 1, "other", released=True, must_copy=True))
    for name in left:
        (tmp_path / "etcd" / name).mkdir()
        (tmp_path / "etcd" / name / "db").write_text("records")
    async with own_state_folder(tmp_path, load_config(None)):
        assert (tmp_path / "etcd/data/db").read_text() == "records"
    assert sorted(os.listdir(tmp_path / "etcd")) == ["data", "lock", "owner"]
    assert not last_owner(tmp_path).must_copy


async def test_an_owner_in_doubt_asks_and_acknowledges_nothing(own_etcd):
    doubts = iter(["", "Deposed meanwhile.", "Deposed.", "", ""])
    etcd = Etcd(Connection([f"127.0.0.1:{own_etcd().port}"], doubt=lambda: next(doubts)))
    for said in "Deposed meanwhile.", "Deposed.":
        with pytest.raises(StoreError, match=said):
            await etcd.grant_lease(10)
    assert await etcd.grant_lease(10)
    await etcd.aclose()
