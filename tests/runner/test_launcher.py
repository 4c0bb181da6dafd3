"""Several ranks on one host."""

import signal

import psutil
import pytest

from tests.runner.trees import Tree, is_alive
from tests.support import eventually
from watchbill.runner.v1 import runner_pb2 as pb


class Pair:
    """The ranks 4 and 5, each running a tree."""

    def __init__(self, scripted, run_runner, folder):
        self.launcher = run_runner(scripted.ticket(), "--rank", "4", "--ranks", "2")
        self.hellos = [scripted.hear("hello") for _ in range(2)]
        self.trees, self.commands = {}, {}
        for rank in (4, 5):
            (folder / str(rank)).mkdir()
            tree = self.trees[rank] = Tree(folder / str(rank))
            scripted.assign(*tree.command, rank=rank, incarnation=rank, memory_limit_bytes=2**28)
            self.commands[rank] = psutil.Process(scripted.report(pb.PHASE_READY, rank).pid)
            tree.wait_until_grown()
        self._processes = psutil.Process(self.launcher.pid).children(recursive=True)

    def runner(self, rank):
        return self.commands[rank].parent().parent()

    def survivors(self):
        return list(filter(is_alive, self._processes))


@pytest.fixture
def pair(scripted, run_runner, tmp_path):
    return Pair(scripted, run_runner, tmp_path)


def test_ranks_share_a_job_and_one_that_exits_0_ends_no_other(pair, scripted):
    job_id = str(pair.launcher.pid)
    assert {(hello.rank, hello.job_id) for hello in pair.hellos} == {(4, job_id), (5, job_id)}
    assert len({hello.runner_id for hello in pair.hellos}) == 2
    first = pair.runner(4)
    scripted.say(4, dismissal=pb.Dismissal())
    eventually(lambda: not first.is_running())
    scripted.say(5, exec=pb.Exec(id=1, command=["true"]))
    assert scripted.hear("exec_output") == pb.ExecOutput(id=1, exit_code=0)
    assert len(pair.trees[5].survivors()) == 4
    scripted.say(5, dismissal=pb.Dismissal())
    assert (pair.launcher.wait(), pair.launcher.stderr.read(), pair.survivors()) == (0, "", [])


def test_a_runners_death_ends_the_others_and_is_named(pair, scripted):
    pair.runner(5).kill()
    ended = scripted.report(pb.PHASE_ENDED, 4)
    cause = "the runner of rank 5 was ended by SIGKILL"
    assert (ended.reason, ended.message.endswith(cause)) == ("terminated", True)
    scripted.say(4, dismissal=pb.Dismissal())
    assert (pair.launcher.wait(), pair.survivors()) == (128 + signal.SIGKILL, [])
    assert pair.launcher.stderr.read() == f"watchbill runner: the job ends because {cause}\n"


def test_a_signal_is_passed_on_even_to_a_frozen_runner(pair, scripted):
    pair.runner(4).suspend()
    pair.launcher.send_signal(signal.SIGHUP)
    for _ in range(2):
        ended = scripted.hear("report", lambda report: report.phase == pb.PHASE_ENDED)
        assert "SIGHUP" in ended.message
        scripted.say(ended.incarnation, dismissal=pb.Dismissal())
    assert (pair.launcher.wait(), pair.survivors()) == (128 + signal.SIGHUP, [])


def test_nothing_outlives_a_killed_launcher(pair):
    pair.launcher.kill()
    eventually(lambda: pair.survivors() == [])


def test_a_runner_that_exits_with_an_error_fails_the_job(run_runner):
    launcher = run_runner("////", "--ranks", "2")
    assert launcher.wait() == 2
    assert "exited with code 2" in launcher.stderr.read()
