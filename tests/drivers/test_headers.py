"""How a job's needs, its queue's settings and its request's directives make one header."""

import pytest

from tests.drivers.batch import TAG, directives, driver_from, job
from watchbill_server.drivers import QueueLimits, RefusedError
from watchbill_server.drivers.gridengine import parse as gridengine
from watchbill_server.drivers.slurm import parse as slurm

GIB = 2**30
NEEDS = {"cpu": 4, "memory_bytes": 2 * GIB, "walltime": 600}


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    folder, drivers = tmp_path_factory.mktemp("headers"), {}

    def render(name, queue="", **fields):
        if (name, queue) not in drivers:
            drivers[name, queue] = driver_from(folder, name, queue)
        return drivers[name, queue].render(job(**fields))

    return render


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("slurm", "-J x;-Jx;--job=x;--comm x;-a1-3;--arr=1-3;--requeue;-H;-vH;-sHc2;--hol;-W;-Q"),
        ("slurm", "--wait;-M x;--cluster=x;-D /;--wrap=x;--test;-C a --hold;'--hold';--ho'ld'"),
        ("slurm", "-C a\n#SBATCH -H;-C a\r-H;-C a hetjob;-C a : -n9;--ho\\ld;-C 'a;x;-C 'a -H'"),
        ("slurm", "-p other;-pother;--part=other;-vpother"),
        ("gridengine", "-N x;-t 1-3;-r y;-sync y;-h;-b y;-sc a=b;-dc watchbill;-w v;-clear;-@ f"),
        ("gridengine", "-R y -h;-l a\n#$ -h;-q other;-l q=other;-l a=b, qname = x;-masterq x"),
    ],
)
def test_a_request_can_neither_hide_its_job_nor_leave_its_queue(render, name, lines):
    for line in lines.split(";"):
        with pytest.raises(RefusedError, match=r"^directives: "):
            render(name, directives=(line,))


@pytest.mark.parametrize(
    ("name", "limit", "option", "lines"),
    [
        ("slurm", "max_cpu = 8", "--cpu", "-c9;-Oc 9;--cpus-per-t=9;--exclusive;--minc=9;-B 2:8"),
        ("slurm", "total_memory = '9G'", "--memory", "--mem=0;--mem-per-c 9G;--exclusive"),
        ("slurm", "max_gpus = 0", "--gpus", "--gres=gpu:1;--gres a:1,gpu;-G2;--gpus-per-n=2"),
        ("slurm", "max_walltime = '1h'", "--walltime", "-t 0;--time=1-0;-C a -t999"),
        ("slurm", "total_nodes = 4", "--per-host", "-N9;--ntasks=9;--tasks-per-node 9"),
        ("gridengine", "max_cpu = 8", "--cpu", "-pe smp 9;-l exclusive;-l excl=true"),
        ("gridengine", "max_memory = '9G'", "--memory", "-l h_vmem=10G;-l a=b,m_mem_free=10G"),
        ("gridengine", "max_gpus = 0", "--gpus", "-l gpu=1;-l ngpus=1"),
        ("gridengine", "max_walltime = '1h'", "--walltime", "-l h_rt=9:0:0;-l a, h_rt=99999"),
    ],
)
def test_a_directive_is_taken_only_if_it_gets_round_no_limit(render, name, limit, option, lines):
    for line in lines.split(";"):
        assert directives(render(name, directives=(line,)))[-1] == line
        with pytest.raises(RefusedError, match=f"get round {limit.split()[0]} .*{option}"):
            render(name, limit, directives=(line,))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("slurm", '-C "a|b";--constraint=ib;--gres=lscratch:9;-N 1;--mem-bind=local;--nice -0'),
        ("gridengine", "-l arch=lx*;-r n;-j y;-ac allow=L;-w n;-S /bin/bash;-P project"),
    ],
)
def test_ordinary_directives_pass_every_limit_unless_the_queue_forbids_them(render, name, lines):
    limits, lines = (
        "max_cpu = 8\nmax_memory = '9G'\nmax_gpus = 0\ntotal_nodes = 4",
        lines.split(";"),
    )
    assert directives(render(name, limits, directives=tuple(lines)))[-len(lines) :] == lines
    for field in ("directives", "skip_directives"):
        with pytest.raises(RefusedError, match="allow_directives"):
            render(name, "allow_directives = false", **{field: (lines[0],)})


@pytest.mark.parametrize(
    ("name", "first", "ours"),
    [
        ("slurm", "--mail-user", "--time=10"),
        ("slurm", "-C", "--partition=main"),
        ("gridengine", "-soft", "-l h_rt=600"),
    ],
)
def test_a_copy_of_our_directive_cannot_be_made_void(render, name, first, ours):
    limit = "max_walltime = '1h'"
    assert directives(render(name, limit, **NEEDS, directives=(ours, first))).count(ours) == 1
    with pytest.raises(RefusedError, match=r"get round max_walltime|out of its queue"):
        render(name, limit, **NEEDS, directives=(first, ours))


def test_a_requests_directive_takes_the_place_of_ours_if_it_gives_enough(render):
    lines = directives(render("slurm", **NEEDS, directives=("#SBATCH --mem-per-cpu=1G # it's ok",)))
    assert [line for line in lines if "mem" in line] == ["--mem-per-cpu=1G"]
    for name, line in [
        *(("slurm", line) for line in ("-c 2", "--mem=1G", "--mem-per-cpu=100", "-t 9:00")),
        *(("gridengine", line) for line in ("-pe smp 2-8", "-l h_rss=100M", "-l h_rt=0:9:0")),
    ]:
        with pytest.raises(RefusedError, match="less than it asks for"):
            render(name, **NEEDS, directives=(line,))
    with pytest.raises(RefusedError, match="how the ranks are placed"):
        render("slurm", size=2, directives=("-n 3",))


@pytest.mark.parametrize(("name", "text"), [("slurm", "--mem"), ("gridengine", "#$ -l h_rss")])
def test_skipped_lines_are_left_out_unless_that_gets_round_a_limit(render, name, text):
    without = directives(render(name, **NEEDS, skip_directives=(text,)))
    assert without == directives(render(name, cpu=4, walltime=600))
    with pytest.raises(RefusedError, match=r"^skip_directives: .*max_memory"):
        render(name, "max_memory = '9G'", **NEEDS, skip_directives=(text,))
    with pytest.raises(RefusedError, match=r"^skip_directives: .*out of its queue"):
        render(name, skip_directives=("main",))


@pytest.mark.parametrize(
    ("name", "line", "rest"),
    [
        ("slurm", "-c 2 --nice=3 --mem-per-cpu=9G -t5", "--nice=3"),
        ("gridengine", "-pe smp 2 -l h_rt=5,arch=x,h_rss=9G", "-l arch=x"),
    ],
)
def test_a_queues_fixed_amounts_are_for_requests_that_give_none(render, name, line, rest):
    extra, arguments = f"extra_directives = '{line}'", f"submit_args = '{line}'"
    assert directives(render(name, extra))[-1] == line
    assert directives(render(name, extra, **NEEDS)) == [*directives(render(name, **NEEDS)), rest]
    assert line in " ".join(render(name, arguments).command)
    command = render(name, arguments, **NEEDS).command
    assert command[1:] == (*rest.split(), *render(name, **NEEDS).command[1:])


@pytest.mark.parametrize(
    ("name", "taken", "refused"),
    [
        ("slurm", "--cluster=smp;-Msmp;-A x -J y", "--clusters=smp;-J y;-a1-3;-A x --wait"),
        ("gridengine", "-V -cwd;-R y -N x", "-cwd;-N x;-V -t 1-3"),
    ],
)
def test_a_queues_lines_that_worked_in_0_1_0_are_still_taken(render, name, taken, refused):
    for line in taken.split(";"):
        assert line in directives(render(name, f"extra_directives = '{line}'"))
    for line in refused.split(";"):
        with pytest.raises(ValueError, match="remove it"):
            render(name, f"extra_directives = '{line}'")


def test_gpus_are_not_lost_to_another_gres(render):
    lines = directives(render("slurm", "extra_directives = '--gres=disk:9'", gpus=2))
    assert lines[-1] == "--gres=gpu:2,disk:9"
    with pytest.raises(RefusedError, match=r"^gpus: --gres=gpu:a100:1 would give"):
        render("slurm", "extra_directives = '--gres=gpu:a100:1'", gpus=2)


def test_no_setting_of_a_queue_is_ignored(render):
    queue = """
        directives = { hosts = "--nodes={hosts}", walltime = "--time=30", gpus = "-G 1" }
        submit_args = "-n {size} -A {account} --mail-user={me}"
    """
    rendering = render("slurm", queue, size=3)
    assert directives(rendering)[1:] == [
        "--nodes=1-3",
        "--ntasks=3",
        "--cpus-per-task=1",
        "--time=30",
    ]
    assert rendering.command[1:4] == ("-n", "3", "--mail-user={me}")


@pytest.mark.parametrize("queue", ["extra_directives = '--comm=x'", "directives.comment = ''"])
def test_the_comment_may_be_the_sites(render, queue):
    assert f"--comment={TAG}" in render("slurm").command
    assert f"--comment={TAG}" not in render("slurm", queue).command


def test_a_queue_of_several_partitions_has_the_hosts_and_the_room_of_any():
    said = "PARTITION|\na*|30:00|1-4\nb|1:00:00|1-infinite\nc|infinite|1\n"
    assert slurm.limits(said, {"q": "a,b"}) == {"q": QueueLimits(3600, None)}
    assert gridengine.longest_walltime("h_rt 90\nqname b\nh_rt 0:1:0\n") == 90
    said = "<qhost><host name='n'><queue name='b'></queue></host></qhost>"
    (host,) = gridengine.hosts(said, {"q": gridengine.QueueView("a,b@n", "", "")}, {})
    assert host.queues == ("q",)
