import asyncio
import os
import resource
import subprocess

from watchbill._agent.folder import HostFolder
from watchbill._agent.runners import Runners
from watchbill.runner.process import processes
from watchbill.runner.v1 import agent_pb2 as pb


def test_nothing_starts_until_a_forgotten_runner_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)  # This process is pytest's.
    folder = HostFolder(tmp_path / "hosts/lab/a", "boot")
    lingers = ["sh", "-c", "trap '' TERM; echo; read line"]

    async def scene(old):
        runners = Runners(folder)
        runners.welcome.stop_grace.FromSeconds(600)
        runners.obey(pb.Order(runner={"tag": "old"}, action=pb.ACTION_FORGET))
        for tag in "new", "released":
            runners.obey(pb.Order(runner={"tag": tag}, action=pb.ACTION_START))
        runners.obey(pb.Order(runner={"tag": "released"}, action=pb.ACTION_STOP))
        assert list(runners.by_name) == ["old.0"]
        old.stdin.close()
        sweeping = asyncio.create_task(runners._sweep_forever())
        while "old.0" in runners.by_name and not sweeping.done():
            await asyncio.sleep(0.05)
        assert list(runners.by_name) == ["new.0"]

    with subprocess.Popen(lingers, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as old:
        old.stdout.readline()
        (folder.runners / f"old.0.{old.pid}.{processes.find(old.pid).started}").touch()
        asyncio.run(scene(old))
    os.close(folder.lock)
