"""Runs examples/serving as its README says."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.support import eventually
from tests.systems.batch.user import until

EXAMPLE = Path(__file__).parents[3] / "examples/serving"
WALLTIME = 60


@pytest.mark.slow
def test_no_request_fails_through_an_update_and_three_walltimes(laptop, scheduler, request):
    shutil.copytree(EXAMPLE, laptop.home / "serving")
    blocks = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
    begin, terminals, update, end = blocks
    forward, call = map(str.split, terminals.splitlines())
    laptop.run("sh", "-ec", begin)
    request.addfinalizer(lambda: laptop.run("sh", "-c", end, status=None))
    proxy, _ = laptop.forward(*forward[2:])
    with (log := laptop.home / "answers").open("w") as output:
        caller = laptop.start(*call, stdout=output)
    request.addfinalizer(caller.kill)

    def nodes_that_answered(version):
        assert caller.poll() is None, caller.stderr.read()
        return set(re.findall(rf"{version} on (\S+):", log.read_text()))

    until(lambda: len(nodes_that_answered("v1")) >= 3)
    laptop.run("sh", "-ec", update)
    over = time.monotonic() + 3 * WALLTIME
    eventually(
        lambda: time.sleep(1) or (len(nodes_that_answered("v2")) >= 12 and time.monotonic() > over),
        timeout=6 * WALLTIME,
    )
    caller.kill()

    answers = log.read_text().splitlines()
    assert all(re.fullmatch(r"v[12] on \S+: one word at a time\.", one) for one in answers)
    assert all(one.startswith("v2") for one in answers[len(answers) // 2 :])
    nodes = list(map(json.loads, laptop.watchbill("ls", "--all", "--json").splitlines()))
    print(f"{len(answers)} answers, from {len(nodes)} nodes")
    assert [node for node in nodes if node["state"] == "failed"] == []
    laptop.run("sh", "-ec", end)
    assert proxy.wait(60) == 0
    until(lambda: not scheduler.jobs())
