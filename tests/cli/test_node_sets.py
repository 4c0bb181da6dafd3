import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import objects
from tests.support import eventually
from watchbill.cli.output.ranks import RankLines, name_ranks

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/node-sets.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_a_sets_id_stands_for_all_its_ranks(call, client, app):
    command = ["sh", "-c", "echo hello from {rank}; exec sleep 600"]
    set_id = call("request", app, "-n", "2", "--together", "--", *command).stdout.strip()
    before = client.get_node_set(set_id).nodes
    assert re.search(rf"{before[1].id} +{app} +{set_id} +1 +ready", call("ls", app).stdout)
    eventually(lambda: call("logs", set_id).stdout == "[0] hello from 0\n[1] hello from 1\n")
    assert [line["rank"] for line in objects(call("logs", set_id, "--json"))] == [0, 1]

    client.annotate_node_set(set_id, annotations={"phase": "\x1b]0;two"})
    described = call("describe", set_id).stdout
    assert "committed" in described
    assert r"phase=\x1b]0;two" in described
    assert objects(call("describe", set_id, "--json"))[0]["size"] == 2

    ran = call("exec", set_id, "--", "sh", "-c", "printf 'a\\nb{rank}'; exit {rank}", status=1)
    assert sorted(ran.stdout.splitlines()) == ["[0] a", "[0] b0", "[1] a", "[1] b1"]
    assert ran.stderr == "rank 0: exit code 0\nrank 1: exit code 1\n"
    assert objects(call("exec", set_id, "--rank", "1", "--json", "--", "echo", "{rank}")) == [
        {"rank": 1, "host": before[1].host, "data": "1\n", "exit_code": 0, "error": ""}
    ]

    after = objects(call("reconstruct", set_id, "--json"))
    assert [(node["id"], node["incarnation"]) for node in after] == [(n.id, 2) for n in before]
    released = objects(call("release", set_id, "--json"))
    assert [node["state"] for node in released] == ["finished", "finished"]
    assert "nothing was restarted" in call("reconstruct", set_id, status=1).stderr
    assert "is not running" in call("exec", set_id, "--", "true", status=1).stderr
    assert "[1] hello from 1" in call("logs", set_id, "-f").stdout


def test_a_failed_set_names_its_rank(call, client, app):
    command = ["sh", "-c", "[ {rank} = 1 ] || exec sleep 600; echo no luck; exit 3"]
    flags = ["-n", "2", "--together", "--ready", "tcp", "--json"]
    failed = call("request", app, *flags, "--", *command, status=1)
    nodes = objects(failed)
    set_id = nodes[0]["node_set"]
    assert [node["reason"] for node in nodes] == ["set_failed", "exited_before_ready"]
    for said in (failed.stderr, call("wait", set_id, status=1).stderr):
        assert f"Error: node {nodes[1]['id']} (rank 1 of {set_id}) failed" in said
        assert "no luck" in said
    assert "no luck" in call("describe", set_id).stdout
    assert client.list_nodes(app) == []


def test_lines_of_different_ranks_are_kept_apart(capsysbinary):
    with RankLines(11) as lines:
        for rank, data in [(0, b"ab"), (10, b"x\n\xc3"), (0, b"c\nd"), (10, b"\xa9\n\n")]:
            lines.write(rank, data)
    assert capsysbinary.readouterr().out == "[10] x\n[ 0] abc\n[10] é\n[10] \n[ 0] d\n".encode()


@pytest.mark.parametrize(("ranks", "name"), [([3], "rank 3"), ([5, 0, 2, 1], "ranks 0-2, 5")])
def test_ranks_are_named_in_runs(ranks, name):
    assert name_ranks(ranks) == name


@pytest.mark.slow
@pytest.mark.manual
def test_the_manuals_examples_run(service, client, app):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(program, examples):
        script = "\n".join(examples).replace("demo", app)
        env = service.env | {"PATH": path}
        done = subprocess.run([*program, script], env=env, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = run(["bash", "-ec"], blocks("sh"))
    assert blocks("text")[0] in printed
    assert "[1] rank 1 of 2\n" in printed
    run([sys.executable, "-c"], blocks("python"))
    assert client.list_nodes(app) == []
