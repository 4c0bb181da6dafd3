import subprocess

import pytest

from tests.drivers.batch import TAG, directives, driver_from, job
from watchbill_server.drivers import DriverError, Handle, JobState, RefusedError
from watchbill_server.drivers.batch.scripts import exports
from watchbill_server.drivers.gridengine import parse

GIB = 2**30
HANDLE = Handle(TAG, "7")
QUEUE = """
memory_resource = "h_vmem"
gpu_resource = "gpu"
spread_environment = "mpi"
per_host_environments = { 4 = "mpi4" }
"""


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"walltime": 90.5, "account": "a"}, ["-A a", "-l h_rt=91"]),
        (
            {"cpu": 3, "memory_bytes": 3 * GIB, "gpus": 2},
            ["-pe smp 3", "-l h_vmem=1024M", "-l gpu=0.666666"],
        ),
        ({"size": 3}, ["-pe mpi 3"]),
        ({"size": 3, "cpu": 2}, ["-pe smp 6"]),
        ({"size": 3, "cpu": 2, "per_host": 2}, ["-pe mpi4 8"]),
        ({"preferred_hosts": ("a", "b")}, ["-soft -l hostname=a|b -hard"]),
    ],
)
def test_directives(tmp_path, fields, expected):
    rendering = driver_from(tmp_path, "gridengine", QUEUE).render(job(**fields))
    assert directives(rendering) == ["-w e", "-q main", *expected]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpus": 1}, "^gpus: .*gpu_resource"),
        ({"qos": "high"}, "^qos: "),
        ({"cpu": 2}, "^cpu: .*parallel_environment"),
        ({"size": 4, "per_host": 2}, "^per_host: .*2 slots"),
        ({"resources": {"arch": "a,h_rt=9"}}, "^resources.arch: "),
    ],
)
def test_what_the_queue_cannot_ask_for_is_refused(tmp_path, fields, words):
    queue = 'parallel_environment = ""\nresources.arch = "-l arch={value}"'
    with pytest.raises(RefusedError, match=words):
        driver_from(tmp_path, "gridengine", queue).render(job(**fields))


def test_exported_values_stay_text():
    value = "'\"\n$(echo no) `echo no`"
    lines = exports({"A": value, "UID": "5", "odd;name": "x"}) + 'printf %s "$A"'
    assert subprocess.check_output(["bash", "-e"], input=lines, text=True) == value


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("qw hqw hRwq Rq Eqw EhRqw", JobState.QUEUED),
        ("r hr t Rr Rt dr dt dRr ds dRT", JobState.RUNNING),
        ("s S tT RtS Zq", JobState.UNKNOWN),
    ],
)
def test_states(states, expected):
    assert {parse.observation(HANDLE, one, {}).state for one in states.split()} == {expected}


@pytest.mark.parametrize("said", ["", "<job_info><queue_info>", "<unknown_jobs/>"])
def test_a_list_that_is_not_whole_is_an_error(said):
    with pytest.raises(DriverError):
        parse.job_rows(said)


def test_details():
    said = (
        "=====\njob_number:      7\ncontext:     a=b,watchbill=t\n"
        "error reason    1:    no folder\nscheduling info:    one\n      two\n"
        "=====\njob_number:      8\ncontext:     watchbill=tt\n"
    )
    seven, eight = parse.records(said, "job_number").values()
    assert parse.has_tag(seven, "t") and not parse.has_tag(eight, "t")
    assert parse.observation(HANDLE, "qw", seven).scheduler_reason == "qw: one; two"
    assert parse.observation(HANDLE, "Eqw", seven).scheduler_reason == "Eqw: no folder"


@pytest.mark.parametrize(
    ("notes", "account", "reason"),
    [
        ("status=2", None, ""),
        ("warned=59 walltime=60 status=143", None, "walltime"),
        ("warned=9 walltime=60 status=143", None, None),
        ("warned=9 h_vmem=INFINITY", {"failed": "0"}, "cancelled"),
        ("warned=9 h_vmem=INFINITY", {}, "cancelled"),
        ("warned=9 h_vmem=1073741824", {}, ""),
        ("warned=9 h_vmem=1G", {"failed": "37  : limit", "maxvmem": "1.2GB"}, "out_of_memory"),
        ("warned=9 h_vmem=1G", {"failed": "37  : limit", "maxvmem": "900.0MB"}, "walltime"),
        ("", {"failed": "19 : before writing exit_status"}, "host_failed"),
        ("", {"failed": "100 : assumedly after job"}, ""),
    ],
)
def test_endings(notes, account, reason):
    ending = parse.ending(HANDLE, notes.replace(" ", "\n"), account)
    assert (ending and ending.reason) == reason


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [("01:00:00", 3600), ("90", 90), ("INFINITY", None), ("0:1:0,[@big=\\\n 2::],[n1=5]", 7200)],
)
def test_the_longest_walltime(limit, seconds):
    assert parse.longest_walltime(f"s_rt  INFINITY\nh_rt  {limit}\ns_cpu  INFINITY\n") == seconds


@pytest.mark.parametrize(("state", "free"), [("", (2, GIB, 1)), ("a", (0, 0, 0)), ("d", (0, 0, 0))])
def test_a_host(state, free):
    said = f"""<qhost><host name='global'/><host name='n'>
        <hostvalue name='mem_total'>4.0G</hostvalue>
        <resourcevalue name='h_vmem'>1.000G</resourcevalue>
        <resourcevalue name='gpu'>1.500000</resourcevalue>
        <resourcevalue name='slots'>2.000000</resourcevalue>
        <queue name='all.q'><queuevalue name='slots'>8</queuevalue>
        <queuevalue name='slots_used'>3</queuevalue>
        <queuevalue name='state_string'>{state}</queuevalue></queue></host></qhost>"""
    views = {name: parse.QueueView(f"{name}.q", "h_vmem", "gpu") for name in ("all", "other")}
    (host,) = parse.hosts(said, views, {"n": "complex_values  ngpu=9,gpu=4"})
    assert (host.queues, host.available) == (("all",), state != "d")
    assert (host.total_cpu, host.total_memory_bytes, host.total_gpus) == (8, 4 * GIB, 4)
    assert (host.free_cpu, host.free_memory_bytes, host.free_gpus) == free
