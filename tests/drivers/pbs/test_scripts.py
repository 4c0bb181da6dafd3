"""The headers and scripts of PBS and Torque."""

import os
import subprocess

import pytest

from tests.drivers.batch import TAG, directives, driver_from, job
from watchbill_server.drivers import RefusedError

GIB = 2**30
NEEDS = {"cpu": 2, "memory_bytes": GIB, "gpus": 1}


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("pbs", {"walltime": 90.5, "account": "a"}, "-A a;-l walltime=91;-l select=1:ncpus=1"),
        ("pbs", NEEDS, "-l select=1:ncpus=2:mem=1024mb:ngpus=1"),
        ("pbs", {"size": 3}, "-l select=3:ncpus=1"),
        (
            "pbs",
            {"size": 4, "per_host": 2, "gpu_type": "a100", **NEEDS},
            "-l select=2:ncpus=4:mem=2048mb:ngpus=2:gpu_type=a100;-l place=scatter",
        ),
        ("pbs", {"directives": ("-l select=1:arch=arm",)}, "-l select=1:ncpus=1:arch=arm"),
        ("torque", {"qos": "high"}, "-l qos=high;-l nodes=1:ppn=1"),
        ("torque", {"size": 3}, "-l nodes=1:ppn=3"),
        ("torque", {"size": 4, "per_host": 2, **NEEDS}, "-l mem=4096mb;-l nodes=2:ppn=4:gpus=2"),
    ],
)
def test_directives(tmp_path, name, fields, expected):
    rendering = driver_from(tmp_path, name).render(job(**fields))
    assert directives(rendering) == ["-q main", *expected.split(";")]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("pbs", "-N x;-J 1-3;-r y;-h;-Vh;-I;-q other;-W block=true;-l nodes=2;-l select=1+1"),
        ("pbs", "-l select=9;-lselect=1:ncpus=9;-l ncpus=9;-l place=excl;-l a=b, walltime=9:0:0"),
        ("torque", "-t 1-3;-d /;-S /bin/sh;-l select=1;-l nodes=1:ppn=9;-l procs=9;-n"),
    ],
)
def test_a_request_can_neither_hide_its_job_nor_pass_a_limit(tmp_path, name, lines):
    driver = driver_from(tmp_path, name, "max_cpu = 8\nmax_walltime = '1h'")
    for line in lines.split(";"):
        with pytest.raises(RefusedError, match=r"^directives: "):
            driver.render(job(directives=(line,)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"qos": "high"}, "^qos: "), ({"resources": {"arch": "a:ncpus=9"}}, "^resources.arch: ")],
)
def test_what_pbs_cannot_ask_for_is_refused(tmp_path, fields, words):
    driver = driver_from(tmp_path, "pbs", 'resources.arch = "-l select=:arch={value}"')
    with pytest.raises(RefusedError, match=words):
        driver.render(job(**fields))


# Both kinds of pbsdsh exit with 0 whatever their tasks do, and pass on no variable of the script.
PBSDSH = {
    "pbs": '"${@:4}" || echo "pbsdsh: task 1 exit status $?"',
    "torque": 'for n in 0 2 4; do PBS_VNODENUM=$n "${@:2}" || echo "pbsdsh: exit status $?"; done',
}


def run_set(folder, name, runner):
    """Runs the script of five ranks on three hosts. Returns its exit status and its output."""
    for program, lines in {"pbsdsh": PBSDSH[name], "runner": runner}.items():
        (folder / program).write_text(f"#!/bin/bash\n{lines}\n")
        (folder / program).chmod(0o700)
    driver = driver_from(folder, name, f'runner_command = "{folder}/runner"')
    script = driver.render(job(size=5, per_host=2, walltime=60)).script
    (folder / f"{TAG}.sh").write_text(script.replace("bash -l", "bash"))
    (folder / f"{TAG}.env").touch()
    (folder / "nodes").write_text("a\na\nb\nb\nc\nc\n")
    env = {"PATH": f"{folder}:{os.defpath}", "PBS_JOBID": "7.a", "PBS_NODEFILE": f"{folder}/nodes"}
    status = subprocess.run(["bash", folder / f"{TAG}.sh"], env=env).returncode
    return status, (folder / f"{TAG}.log").read_text()


@pytest.mark.parametrize("name", PBSDSH)
def test_each_host_gets_its_ranks(tmp_path, name):
    status, output = run_set(tmp_path, name, 'echo "${@: -4}"')
    ranks = ["--rank 0 --ranks 2", "--rank 2 --ranks 2", "--rank 4 --ranks 1"]
    assert (status, sorted(output.splitlines())) == (0, ranks)


@pytest.mark.parametrize("name", PBSDSH)
def test_a_runner_that_fails_on_another_host_ends_the_job(tmp_path, name):
    runner = "case ${@: -3:1} in 0) exec sleep 600 ;; 4) exit 3 ;; esac"
    status, output = run_set(tmp_path, name, runner)
    assert status == 1 and "exit status 3" in output
