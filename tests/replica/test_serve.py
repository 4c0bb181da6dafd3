"""Starting the service, and each way in which that can go wrong."""

import json
import re
import socket
import stat

import pytest

from tests.support import HTTP_SERVER, eventually, fetch, run_cli
from watchbill_server.access.certificates import new_authority
from watchbill_server.config import load_config
from watchbill_server.testing import Service


def refused(tmp_path, *args):
    done = run_cli(Service(tmp_path), "serve", *args, check=False)
    assert not (tmp_path / "state" / "client.json").exists()
    return done


def test_client_json_is_private_and_stays_good_across_a_restart(own_service):
    service = own_service(warm=True)
    path = service.state_dir / "client.json"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    before = json.loads(path.read_text())
    service.stop()
    service.start()
    assert json.loads(path.read_text()) == before
    assert before["token"] not in service.log()


@pytest.mark.parametrize("host", ["[::1]", "localhost"])
def test_ipv6_and_host_names_work(own_service, host):
    service = own_service(args=[f"--listen={host}:0"])
    assert service.address.startswith(f"{host}:")
    with service.client() as client:
        assert fetch(client.request_worker("demo", command=HTTP_SERVER).address)


def test_a_flag_wins_over_the_config(own_service):
    service = own_service(
        config='listen = "127.0.0.2:1"\nhttp = "127.0.0.2:2"\nadvertise = "127.0.0.2:3"\n'
        'log_format = "JSON"\nlog_level = " Error"\n',
        args=["--advertise=localhost:0", "--log-format=text", "--log-level=info"],
    )
    assert service.address.startswith("localhost:") and "//127.0.0.1:" in service.http
    with service.client() as client:
        client.create_token("logged", "read")
    eventually(lambda: re.search(" INFO .*logged", service.log()))


@pytest.mark.parametrize("key", ["listen", "http"])
def test_insecure_is_refused_for_an_open_address_in_the_config(tmp_path, key):
    (config := tmp_path / "open.toml").write_text(f'{key} = "0.0.0.0:0"')
    assert "anyone on the network" in refused(tmp_path, "--insecure", "--config", config).stderr


def test_ca_prints_only_certificates_that_the_service_answers_to(service, tmp_path):
    pem = service.ca.read_text()
    assert json.loads(run_cli(service, "ca", "--json").stdout) == {"pem": pem}
    key, other = new_authority("other")
    env = service.env | {"WATCHBILL_CA": str(tmp_path / "ca"), "WATCHBILL_TOKEN": service.token}
    (tmp_path / "ca").write_bytes(key + pem.encode())
    assert run_cli(service, "ca", env=env).stdout == pem
    (tmp_path / "ca").write_bytes(other)
    done = run_cli(service, "ca", env=env, check=False)
    assert (done.returncode, done.stdout) == (1, "")


def test_ca_says_when_there_is_none(own_service):
    done = run_cli(own_service(args=["--insecure"]), "ca", check=False)
    assert (done.returncode, done.stdout) == (1, "") and "--insecure" in done.stderr


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = refused(tmp_path, f"--listen=127.0.0.1:{taken.getsockname()[1]}")
    assert done.returncode == 1
    assert "already in use" in done.stderr
    assert "--listen" in done.stderr


def test_a_state_folder_in_use(service, client):
    done = run_cli(service, "serve", "--listen=127.0.0.1:0", check=False)
    assert done.returncode == 1
    assert f"is using the state folder {service.state_dir}" in done.stderr
    assert client.get_status().store.healthy


def test_a_state_folder_that_is_a_file(tmp_path):
    (tmp_path / "state").touch()
    done = refused(tmp_path, "--listen=127.0.0.1:0")
    assert done.returncode == 1
    assert "WATCHBILL_STATE_DIR" in done.stderr


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--listen=7400", "write host:port"),
        ("--advertise=0.0.0.0:1", "nobody can dial"),
        ("--etcd=ftp://a:1", "not an etcd URL"),
        ("--config=missing.toml", "cannot read it"),
    ],
)
def test_misuse(tmp_path, argument, words):
    done = refused(tmp_path, argument)
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lost_aftr = '1m'", "unknown key 'lost_aftr'; did you mean 'lost_after'"),
        ("listen = 7400", "listen: '7400' is not an address; write host:port"),
        ("http = 'https://a:1'", "http: 'https://a:1' is not an address"),
        ("advertise = '0.0.0.0:1'", "advertise: nobody can dial"),
        ("log_level = 'loud'", "log_level: .*'info', 'warning'"),
        ("log_format = 'xml'", "log_format: .*'text' or 'json'"),
        ("lost_after = 0", "lost_after: 0 is not a duration"),
        ("lost_after = '10:30'", "minutes:seconds or hours:minutes"),
        ("default_queue = 'local/main'", "default_queue: there is no queue"),
        ("[clusters.a]", "clusters.a.driver: this key is missing"),
        ("[clusters.a]\ndriver = 'locl'", "did you mean 'local'"),
        ("[clusters.'a b']\ndriver = 'local'", "is not a name"),
        ("[clusters.a]\ndriver = 'local'\nhosts = 2", "clusters.a: unknown key 'hosts'"),
        ("[clusters.a]\ndriver = 'dummy'\nqueues.q.max_cpus = 2", "did you mean 'max_cpu'"),
        ("[clusters.a]\ndriver = 'dummy'\nqueues.q.max_cpu = nan", "queues.q.max_cpu: nan"),
        ("[clusters.a]\ndriver = 'dummy'\nqueues.q.total_nodes = -1", "queues.q.total_nodes"),
        ("[clusters.a]\ndriver = 'dummy'\nqueues.q.max_memory = 64", "with its unit"),
        ("[clusters.a]\ndriver = 'local'\nqueues.q.setup = []", "local driver cannot honour it"),
        ("[clusters.a]\ndriver = 'local'\nmax_cpu = 1", "max_cpu: move it under"),
        ("[clusters.a]\ndriver = 'local'\ndefault_queue = 'a'", "move it to the top"),
        ("[tls]\ncert = 'a.pem'", "give both cert and key"),
        ("[etcd\n", "not valid TOML"),
    ],
)
def test_a_bad_config_names_the_key_and_gives_a_hint(tmp_path, text, words):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ValueError, match=words):
        load_config(tmp_path / "config.toml")


def test_a_config_as_people_save_it(tmp_path):
    text = (
        "\ufeff[clusters.hpc]\r\ndriver = ' Dummy'\r\n[clusters.hpc.queues.main]\r\n"
        "max_memory = ' 4 gib'\r\ntotal_memory = '4gb'\r\nmax_cpu = '8'\r\n"
        "max_walltime = '01:30:00'\r\ndefault_walltime = '90m'\r\n"
    )
    (tmp_path / "config.toml").write_bytes(text.encode())
    queue = load_config(tmp_path / "config.toml").clusters["hpc"].queues["main"]
    assert (queue.max_memory, queue.total_memory, queue.max_cpu) == (4 * 2**30, 4 * 10**9, 8)
    assert queue.max_walltime == queue.default_walltime == 5400
