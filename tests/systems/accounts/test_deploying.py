"""docs/deploying.md as it is written, but in a test's folder and on loopback."""

import configparser
import json
import sys
from pathlib import Path
from subprocess import STDOUT, Popen, run

import pytest

from tests.etcd_server import free_port
from tests.store import manual
from tests.support import eventually, run_cli
from watchbill_server.testing import Service


@pytest.fixture
def blocks(tmp_path):
    grpc, http = free_port(), free_port()
    here = {
        "0.0.0.0:7400": f"127.0.0.1:{grpc}",
        "head.example.org:7400": f"localhost:{grpc}",
        "0.0.0.0:7480": f"127.0.0.1:{http}",
        "/opt/watchbill": sys.prefix,
        "/etc/watchbill": str(tmp_path),
        "/var/lib/watchbill": str(tmp_path / "state"),
        "/shared/watchbill": str(tmp_path / "shared"),
    }

    def read(heading, language):
        found = manual.blocks("deploying.md", heading, language)
        for there in here:
            found = [text.replace(there, here[there]) for text in found]
        return found

    return read


def test_systemd_takes_the_unit_without_a_word(blocks, tmp_path):
    (unit := tmp_path / "watchbill.service").write_text(*blocks("The unit", "ini"))
    done = run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_unit_serves_the_config_and_a_user_gets_in(blocks, tmp_path):
    (config,) = blocks("The config", "toml")
    (tmp_path / "watchbill.toml").write_text(config)
    unit = configparser.ConfigParser()
    unit.read_string(*blocks("The unit", "ini"))
    variable, value = unit["Service"]["Environment"].split("=")
    # With no Slurm on its PATH, it calls none that this machine may have.
    env = {"HOME": str(Path.home()), "PATH": str(manual.ROOT / "nowhere"), variable: value}
    log = tmp_path / "journal"
    with log.open("w") as journal:
        serve = Popen(unit["Service"]["ExecStart"].split(), env=env, stdout=journal, stderr=STDOUT)
    try:
        eventually(lambda: "Serving on" in log.read_text() or serve.poll() is not None)
        assert serve.poll() is None, log.read_text()
        service = Service(tmp_path)
        assert f'advertise = "{service.address}"' in config
        assert f'http = "{service.http.removeprefix("http://")}"' in config

        stranger = {"HOME": str(tmp_path / "alice"), "PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
        as_service, as_user = blocks("Let clients in", "sh")
        manual.run(as_service, stranger, tmp_path)
        assert service.address in manual.run(as_user, stranger, tmp_path)
        assert "hpc/main" in run_cli(service, "clusters").stdout
    finally:
        serve.terminate()
        serve.wait()
    assert serve.returncode == 0
    assert "info" in {json.loads(line)["level"] for line in log.read_text().splitlines()}
