"""The client and the command line of 0.1.0 work against today's service."""

from pathlib import Path

from tests.systems.upgrade.releases import NEW, OLD

APP = """
name = "shop"
[worker]
command = ["sh", "-c", "echo $GREETING; exec sleep 600"]
env = { GREETING = "hello" }
count = 1
"""


def test_a_python_program(replica):
    said = replica(NEW).run(OLD, Path(__file__).with_name("program.py"))
    assert said == "exited_before_ready 3 no licence\n"


def test_the_command_line(replica, tmp_path):
    service = replica(NEW)
    (tmp_path / "app.toml").write_text(APP)
    service.cli(OLD, "up", tmp_path / "app.toml")
    service.cli(OLD, "scale", "shop", 2)
    [node] = service.json(OLD, "request", "shop", "--cpu=0.5", "--", "echo", "done")
    service.cli(OLD, "wait", node["id"])
    assert service.cli(OLD, "logs", node["id"]) == "done\n"
    assert [one["state"] for one in service.json(OLD, "ls", "shop")] == ["ready", "ready"]
    assert service.json(OLD, "status")[0]["node_count"] == 2
    assert service.json(OLD, "clusters")[0]["name"] == "local"
    assert node["id"] in {one["node_id"] for one in service.json(OLD, "events", "shop")}
    assert service.json(OLD, "down", "shop")[0]["released_count"] == 2
