import signal

import psutil
import pytest


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def processes_using(scratch):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(scratch)
    ]


@pytest.mark.slow
def test_the_demo_does_the_whole_job_whatever_is_set(cli_alone, scratch):
    misleading = {"WATCHBILL_SERVER": "not an address", "WATCHBILL_TOKEN": "wrong"}
    story = cli_alone("demo", env={"TMPDIR": str(scratch), **misleading}).stdout
    lists = [line.count("127.0.0.1") for line in story.splitlines() if "supervisors:" in line]
    assert lists == [0, 1, 2, 1]
    assert (story.count(" answers "), story.count("is gone")) == (4, 3)
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []


def test_an_interrupted_demo_leaves_nothing(cli_alone, scratch):
    demo = cli_alone.start("demo", env={"TMPDIR": str(scratch)})
    demo.says("Requesting three workers")
    assert processes_using(scratch)
    demo.send_signal(signal.SIGINT)
    assert demo.ends() == 130
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []
