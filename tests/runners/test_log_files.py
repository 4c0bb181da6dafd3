"""Whole logs, their last lines, and the file that `log` names."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import watchbill
from tests.runners.test_logs import joined, segments
from tests.services import patched
from tests.support import eventually, run_cli
from tests.test_manual import block

MILLION = "".join(f"{number}\n" for number in range(1, 1_000_001)).encode()


def ended(client, app, script, **options):
    (node,) = client.request_workers(app, 1, command=["sh", "-c", script], **options).nodes
    return eventually(lambda: (seen := client.get_node(node.id)).state.ended and seen)


def test_a_log_is_whole_and_private_while_its_node_runs_and_after(service, client, app):
    node = client.request_worker(app, command=["sh", "-c", "seq 1000000; exec sleep 600"])
    eventually(lambda: joined(client.stream_logs(node.id, tail=1)) == b"1000000\n")
    for _ in "live", "ended":
        assert joined(client.stream_logs(node.id)) == MILLION
        for lines in 0, 2, 900_000, 2_000_000:
            expected = b"".join(MILLION.splitlines(keepends=True)[-lines:]) if lines else b""
            assert joined(client.stream_logs(node.id, tail=lines)) == expected
        assert joined(client.stream_logs(node.id, tail=5, tail_bytes=3)) == b"00\n"
        client.release_worker(node.id)
    shown = run_cli(service, "logs", node.id, "--tail", "2")
    assert (shown.stdout, shown.stderr) == ("999999\n1000000\n", "")
    first = segments(service, node)[0]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (first, *first.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


def test_a_log_runs_on_after_a_runner_that_was_killed(service, client, app, tmp_path):
    script = "echo up; until [ -e go ]; do sleep 0.01; done; rm go; seq 1000000; exec sleep 600"
    node = client.request_worker(app, command=["sh", "-c", script], cwd=tmp_path)
    # With the service stopped, it hears nothing of that output.
    runner, replica = psutil.Process(node.pid).parent().parent(), psutil.Process(service.pid)
    replica.suspend()
    try:
        (tmp_path / "go").touch()
        eventually(lambda: sum(one.stat().st_size for one in segments(service, node)) > 6_888_898)
        runner.send_signal(signal.SIGKILL)
    finally:
        replica.resume()
    eventually(lambda: client.get_node(node.id).state.ended)
    assert joined(client.stream_logs(node.id)) == b"up\n" + MILLION
    client.reconstruct_worker(node.id)
    eventually(lambda: joined(client.stream_logs(node.id, tail=2)) == b"1000000\nup\n")
    assert joined(client.stream_logs(node.id)) == b"up\n" + MILLION + b"up\n"


def test_a_log_can_be_read_while_its_next_job_waits_to_start(client, app):
    with client.register(app, "127.0.0.1:1", state="ready"):
        node = ended(client, app, "seq 1000000; false {supervisor}")
    with ThreadPoolExecutor() as pool:
        pool.submit(client.reconstruct_worker, node.id)
        try:
            eventually(lambda: client.get_node(node.id).reason == "waiting_for_supervisor")
            assert joined(client.stream_logs(node.id)) == MILLION
        finally:
            client.release_worker(node.id)


def test_the_cap_the_total_and_the_age_are_settings(own_service, tmp_path):
    config = 'limits = {log_size = "1MiB", total_log_size = "1.5 MiB", keep_logs = "1h"}\n'
    quick = patched(tmp_path, {"controllers.cluster.log_upkeep._LOOK_EVERY": 0.05})
    service = own_service(config=config, env=quick)
    with service.client() as client:
        first = ended(client, "demo", "seq 1000000")
        assert sum(one.stat().st_size for one in segments(service, first)) <= 2**20
        shown = run_cli(service, "logs", first.id)
        kept = shown.stdout.encode()
        assert kept == MILLION[: 2**19] + MILLION[2**19 - len(kept) :]
        assert len(kept) > 1_000_000
        assert f"{len(MILLION) - len(kept)} bytes no longer kept" in shown.stderr.replace(",", "")
        assert joined(client.stream_logs(first.id, tail=100_000)).count(b"\n") == 100_000

        second = ended(client, "demo", "seq 1000000")
        eventually(lambda: not segments(service, first))
        assert joined(client.stream_logs(first.id)) == MILLION[-(2**16) :]
        (forgotten := segments(service, second)[0].parents[1] / "forgotten").mkdir()
        eventually(lambda: not forgotten.exists())
        assert segments(service, second)
    service.stop()
    service.config = service.config.replace('"1h"', '"0.1s"')
    service.start()
    eventually(lambda: not segments(service, second))


def test_the_users_file_gets_every_incarnation(client, app, tmp_path):
    log = "a b/{wb:app}-{wb:node_id}.log"
    node = ended(client, app, "seq 1000000", cwd=tmp_path, log=log)
    file = tmp_path / f"a b/{app}-{node.id}.log"
    assert file.read_bytes() == MILLION
    client.reconstruct_worker(node.id)
    eventually(lambda: client.get_node(node.id).state.ended)
    assert file.read_bytes() == joined(client.stream_logs(node.id)) == MILLION * 2


def test_a_path_that_cannot_be_written_is_named(client, app, tmp_path):
    with pytest.raises(watchbill.InvalidArgumentError, match="log: 'logs/' is a folder"):
        client.request_worker(app, command=["true"], log="logs/")
    node = ended(client, app, "true", log=tmp_path)
    assert node.reason == "start_failed"
    assert "Is a directory; correct log" in node.message
    node = ended(client, app, "true", cwd=tmp_path / "missing", log="out")
    assert "correct cwd" in node.message


def test_a_full_disk_fails_no_command(client, app):
    node = ended(client, app, "seq 1000000", log="/dev/full")
    assert node.state == "finished"
    assert joined(client.stream_logs(node.id)) == MILLION


def test_a_disk_that_hangs_holds_up_no_command_and_the_file_tells_of_the_gap(client, app, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    command = ["sh", "-c", "seq 1000000; exec sleep 600"]
    node = client.request_worker(app, command=command, log=tmp_path / "fifo")
    eventually(lambda: joined(client.stream_logs(node.id, tail=1)) == b"1000000\n")
    assert joined(client.stream_logs(node.id)) == MILLION
    with (tmp_path / "fifo").open("rb") as file:
        assert file.readline() == b"\n"
        assert f"{len(MILLION) - 2**21} bytes are missing".encode() in file.readline()
        assert file.read(2**21) == MILLION[-(2**21) :]


def test_files_are_written_again_once_their_folder_is_back(service, client, app, tmp_path):
    script = "echo up; until [ -e go ]; do sleep 0.01; done; seq 1000000; exec sleep 600"
    node = client.request_worker(app, command=["sh", "-c", script], cwd=tmp_path)
    shutil.rmtree(eventually(lambda: segments(service, node))[0].parent)
    (tmp_path / "go").touch()
    eventually(lambda: joined(client.stream_logs(node.id, tail=1)) == b"1000000\n")
    client.release_worker(node.id)
    assert joined(client.stream_logs(node.id)).endswith(MILLION[-(2**20) :])


@pytest.mark.manual
def test_the_manuals_example_runs(service, app, tmp_path):
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(
        ["bash", "-ec", block(page, "sh").replace("demo", app)],
        env=service.env | {"PATH": path},
        cwd=tmp_path,
        text=True,
    )
    assert output.split()[:4] == ["100000", "99999", "100000", "100000"]
