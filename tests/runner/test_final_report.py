"""A runner whose service is away leaves its report in the shared folder, and frees its job."""

import os
import signal
from pathlib import Path

from tests.runner.scripted import duration
from tests.support import eventually, is_running
from watchbill.runner import final_report
from watchbill.runner.v1 import runner_pb2 as pb


def left_in(folder):
    return [pb.FinalReport.FromString(path.read_bytes()) for path in folder.glob("report.*.[0-9]")]


def test_a_report_that_cannot_be_written_is_kept_until_it_can(scripted, run_runner, tmp_path):
    folder = tmp_path / "later"
    ticket = scripted.ticket(report_prefix=f"{folder}/report.", give_up_ended=duration(0.01))
    runner = run_runner(ticket)
    scripted.assign("sh", "-c", "echo bye; exit 3")
    scripted.report(pb.PHASE_ENDED)
    scripted.refusals = 3
    scripted._outboxes[0].put(None)
    assert scripted.hear("hello").report.exit_code == 3
    folder.mkdir()
    scripted.stop()
    assert runner.wait(timeout=30) == 1
    [final] = left_in(folder)
    assert (final.hello.report.exit_code, final.hello.report.log) == (3, b"bye\n")


def test_a_full_disk_leaves_no_file(tmp_path):
    (tmp_path / "report.r.0.new").symlink_to("/dev/full")
    final = pb.FinalReport(hello=pb.Hello(runner_id="r"))
    assert not final_report.write(f"{tmp_path}/report.", final)
    assert not list(tmp_path.iterdir())


def test_the_output_is_left_before_a_slow_command_has_stopped(scripted, run_runner, tmp_path):
    runner = run_runner(scripted.ticket(report_prefix=f"{tmp_path}/report."))
    scripted.assign("sh", "-c", "trap '' TERM; echo up; exec sleep 600", stop_grace=duration(600))
    pid = scripted.hear("report", lambda report: b"up" in report.log).pid
    scripted.stop()
    runner.terminate()
    [early] = eventually(lambda: left_in(tmp_path))
    assert early.hello.report.log == b"up\n" and is_running(pid)
    os.kill(pid, signal.SIGKILL)
    assert runner.wait(timeout=30) == 128 + signal.SIGTERM
    assert "terminated" in [final.hello.report.reason for final in left_in(tmp_path)]


def test_a_local_node_that_ends_while_the_service_is_away_keeps_its_result(own_service, tmp_path):
    service = own_service(config='give_up_ended = 0.1\n[clusters.here]\ndriver = "local"')
    go = tmp_path / "go"
    command = ["sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done; echo done"]
    with service.client(app="demo") as client:
        node = client.request_worker(command=command)
    service.kill()
    go.touch()
    eventually(lambda: not is_running(int(node.job_id)))
    with service.start().client(app="demo") as client:
        eventually(lambda: not client.list_jobs())
        ended = client.get_node("demo", node.id)
        assert (ended.state, ended.exit_code, ended.log_tail) == ("finished", 0, "done\n")
    eventually(lambda: not any(map(Path.is_file, (service.state_dir / "clusters/here").iterdir())))
