import pytest

from tests.drivers.batch import TAG, directives, driver_from, job
from watchbill_server.drivers import DriverError, Handle, JobState, QueueLimits, RefusedError
from watchbill_server.drivers.slurm import parse

GIB = 2**30


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cpu": 0.5}, "--nodes=1 --ntasks=1 --cpus-per-task=1"),
        (
            {"memory_bytes": GIB + 1, "gpus": 2, "walltime": 61},
            "--nodes=1 --ntasks=1 --cpus-per-task=1 --mem=1025M --gres=gpu:2 --time=2",
        ),
        (
            {"size": 5, "per_host": 2, "memory_bytes": GIB, "gpus": 1},
            "--nodes=3 --ntasks=5 --ntasks-per-node=2 --distribution=plane=2 "
            "--cpus-per-task=1 --mem=2048M --gres=gpu:2",
        ),
        (
            {"size": 5, "cpu": 4, "memory_bytes": GIB},
            "--ntasks=5 --cpus-per-task=4 --mem-per-cpu=256M",
        ),
        ({"preferred_hosts": ("a", "b")}, "--nodes=1 --ntasks=1 --cpus-per-task=1 --nodelist=a"),
    ],
)
def test_directives(tmp_path, fields, expected):
    rendering = driver_from(tmp_path, "slurm").render(job(**fields))
    assert " ".join(directives(rendering)) == f"--partition=main {expected}"


def test_a_request_overrides_the_queues_account_and_is_made_preemptible_last(tmp_path):
    queue = 'partition = ""\naccount = "a"\nqos = "q"\npreemptible = "--qos=low"'
    lines = directives(
        driver_from(tmp_path, "slurm", queue).render(job(account="b", preemptible=True))
    )
    assert (lines[:2], lines[-1]) == (["--account=b", "--qos=q"], "--qos=low")


def test_preferred_hosts_do_not_replace_the_queues_own_hosts(tmp_path):
    driver = driver_from(tmp_path, "slurm", 'extra_directives = ["--nodelist=x"]')
    assert driver.render(job(preferred_hosts=("a",))) == driver.render(job())


def test_a_replaced_directive_is_never_silently_left_out(tmp_path):
    driver = driver_from(tmp_path, "slurm", 'directives.gpus = "--gres=gpu:{gpus_per_host}"')
    with pytest.raises(RefusedError, match=r"^gpus: .*gpus_per_host"):
        driver.render(job(size=2, gpus=1))


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("123\n", Handle(TAG, "123")),
        ("123;other\n", Handle(TAG, "123", "other")),
        ("You have 12 hours left\n123\n", Handle(TAG, "123")),
        ("12\n123\n", None),
        ("", None),
    ],
)
def test_the_answer_to_a_submit(said, expected):
    assert parse.submitted(TAG, said) == expected


@pytest.mark.parametrize(
    ("line", "state", "words", "reason", "exit_code"),
    [
        ("PENDING|ReqNodeNotAvail, x:n1|0", "QUEUED", "ReqNodeNotAvail, x:n1", "", None),
        ("COMPLETING|None|0", "RUNNING", "", "", None),
        ("SUSPENDED|None|0", "UNKNOWN", "SUSPENDED", "", None),
        ("FAILED|NonZeroExitCode|768", "ENDED", "FAILED (NonZeroExitCode)", "", 3),
        ("FAILED|None|9", "ENDED", "FAILED", "", 137),
        ("OUT_OF_MEMORY|None|253", "ENDED", "OUT_OF_MEMORY", "out_of_memory", None),
        ("TIMEOUT|TimeLimit|0", "ENDED", "TIMEOUT (TimeLimit)", "walltime", None),
    ],
)
def test_states(line, state, words, reason, exit_code):
    (row,) = parse.job_rows(
        f"CLUSTER: a\nJOBID|STATE\n7|{line}|8|9|N/A|c|a name|with\na line break\n"
    )
    seen = parse.observation(Handle(TAG, "7"), row)
    assert (seen.state, seen.scheduler_reason) == (JobState[state], words)
    assert (seen.reason, seen.exit_code) == (reason, exit_code)


@pytest.mark.parametrize(
    ("line", "reason", "ends_at"),
    [
        ("RUNNING|None|0|1|1798612401|N/A", "", 1798612401),
        ("RUNNING|None|0|1|NONE|N/A", "", None),
        ("PENDING|Resources|0|1|1798612401|N/A", "", None),
        ("COMPLETING|None|0|1|1798608814|N/A", "", None),
        ("RUNNING|None|0|1|1798608828|1798608808", "preempted", None),
        ("COMPLETED|None|0|1|1798608814|1798608808", "preempted", None),
    ],
)
def test_a_jobs_end_and_its_notice_of_preemption(line, reason, ends_at):
    (row,) = parse.job_rows(f"JOBID|STATE\n7|{line}|c|n\n")
    seen = parse.observation(Handle(TAG, "7"), row)
    assert (seen.reason, seen.ends_at) == (reason, ends_at)


@pytest.mark.parametrize("said", ["", "try later\n", "JOBID|STATE\n7|RUNN"])
def test_a_list_that_is_not_whole_is_an_error(said):
    with pytest.raises(DriverError):
        parse.job_rows(said)


@pytest.mark.parametrize(
    ("state", "cpus", "gres", "used", "expected"),
    [
        ("mixed", "2/6/0/8", "gpu:a:2(S:0,1),gpu:b:1", "gpu:a:1(IDX:0),gpu:b:0(IDX:N/A)", (3, 2)),
        ("mixed", "2/6/0/8", "gpu:2,mps:200", "N/A", (2, 0)),
        ("idle~", "0/8/0/8", "gpu:2", "(null)", (2, 2)),
        ("idle*", "0/8/0/8", "gpu:2", "gpu:0", (2, 0)),
        ("drained", "0/0/8/8", "gpu:2", "gpu:0", (2, 0)),
    ],
)
def test_gpus_are_free_only_if_slurm_says_so(state, cpus, gres, used, expected):
    said = f"NODELIST|\nn|p|up|{state}|{cpus}|1024|0|{gres}|{used}\n"
    (host,) = parse.hosts(said, {"main": "p"})
    assert (host.total_gpus, host.free_gpus) == expected


def test_hosts_and_limits_are_by_our_queues_names():
    queues = {"default": "", "a": "short", "b": "long"}
    lines = (f"{one}|up|idle|0/8/0/8|1|0|(null)|(null)\n" for one in ("n|short*", "n|long", "m|x"))
    (host,) = parse.hosts("NODELIST|\n" + "".join(lines), queues)
    assert (host.queues, host.total_memory_bytes) == (("a", "b", "default"), 0)
    said = "PARTITION|\nshort*|30:00|1-4\nlong|2-00:00:00|1-infinite\nx|infinite|1\n"
    assert parse.limits(said, {**queues, "c": "x"}) == {
        "default": QueueLimits(1800, 4),
        "a": QueueLimits(1800, 4),
        "b": QueueLimits(172800, None),
        "c": QueueLimits(None, 1),
    }
