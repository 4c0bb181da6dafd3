"""The example, and the manual that shows it."""

import os
import re
import subprocess
import time

import psutil
import pytest

from tests.support import eventually, is_running
from tests.systems.mars.cluster import ROOT, end_tree

EXAMPLE = ROOT / "examples" / "mars"


@pytest.mark.timeout(600)
def test_the_example_computes_on_loopback_and_leaves_nothing(tmp_path):
    before, hosts = set(psutil.pids()), set()
    with (tmp_path / "output").open("w+") as output:
        env = os.environ | {"TMPDIR": str(tmp_path)}
        example = subprocess.Popen(
            EXAMPLE / "run", stdout=output, stderr=output, env=env, start_new_session=True
        )
        try:
            while example.poll() is None:
                sockets = psutil.net_connections("tcp")
                hosts |= {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
                time.sleep(0.5)
            said = (tmp_path / "output").read_text()
            assert example.returncode == 0, said
            eventually(lambda: not any(map(is_running, set(psutil.pids()) - before)))
        finally:
            end_tree(example)
    assert "The sum of 1 to 1,000,000 is 500,000,500,000" in said
    assert "Traceback" not in said
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}


def test_the_manual_shows_the_examples_files_and_commands():
    manual = (ROOT / "docs" / "mars.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    assert blocks["yaml"] == (EXAMPLE / "mars.yml").read_text()
    assert blocks["toml"] == (EXAMPLE / "app.toml").read_text()
    for line in blocks["sh"].splitlines():
        assert line in (EXAMPLE / "run").read_text()
