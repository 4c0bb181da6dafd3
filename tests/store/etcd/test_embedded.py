import os
import shutil

import psutil
import pytest

from tests.etcd_server import free_port
from tests.services import ForkedService
from tests.store.starting import etcd_table, refusal
from tests.support import SLEEP, eventually, is_running, run_cli
from watchbill_server.errors import StartupError
from watchbill_server.store.etcd.binary import choose_etcd, installed_etcd


def etcd_of(service):
    children = psutil.Process(service.pid).children()
    return next((one for one in children if one.name() == "etcd" and is_running(one.pid)), None)


def pretend_etcd(folder, version):
    folder.mkdir(exist_ok=True)
    (folder / "etcd").write_text(f"#!/bin/sh\necho 'etcd Version: {version}'\n")
    (folder / "etcd").chmod(0o755)
    return folder / "etcd"


def test_it_comes_back_when_killed_and_dies_with_serve(tmp_path):
    with ForkedService(tmp_path / ("long name " * 20) / ("é" * 100)) as service:
        with service.client() as client:
            node = client.request_worker("demo", command=SLEEP)
            first = etcd_of(service)
            first.kill()
            eventually(lambda: not is_running(first.pid))
            assert client.get_node(node.id).pid == node.pid
        second = etcd_of(service)
        service.kill()
        eventually(lambda: not is_running(second.pid))
        with service.start().client() as client:
            assert client.get_node(node.id).state == "ready"
        third = etcd_of(service)
        service.stop()
        assert not is_running(third.pid)
        assert is_running(node.pid)
        assert "Traceback" not in service.log()


def test_only_its_own_account_can_reach_it(own_service):
    stray = f"http://127.0.0.1:{free_port()}"
    service = own_service(env={"ETCD_LISTEN_METRICS_URLS": stray})
    assert etcd_of(service).net_connections("inet") == []
    assert (service.state_dir / "etcd" / "client:0").is_socket()
    assert (service.state_dir / "etcd").stat().st_mode & 0o777 == 0o700


def test_a_change_of_path_never_changes_its_version(tmp_path, monkeypatch):
    record, first = tmp_path / "program.json", pretend_etcd(tmp_path / "first", "3.5.30")
    monkeypatch.setenv("PATH", str(first.parent))
    assert choose_etcd(record, None) == first
    for version in "3.4.16", "3.5.1", "3.6.17":
        monkeypatch.setenv("PATH", str(pretend_etcd(tmp_path / version, version).parent))
        assert choose_etcd(record, None) == first

    pretend_etcd(first.parent, "3.6.17")
    with pytest.raises(StartupError, match=r"belongs to etcd 3\.5\.30.*set program"):
        choose_etcd(record, None)


def test_a_configured_program_upgrades_by_one_minor_version(tmp_path):
    def choose(version):
        return choose_etcd(tmp_path / "program.json", pretend_etcd(tmp_path / version, version))

    choose("3.4.16")
    with pytest.raises(StartupError, match=r"to a 3\.4 or 3\.5 release"):
        choose("3.6.17")
    choose("3.5.30")
    with pytest.raises(StartupError, match=r"to a 3\.5 or 3\.6 release"):
        choose("3.4.16")


def test_an_etcd_on_path_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(pretend_etcd(tmp_path, "3.3.25").parent))
    assert choose_etcd(tmp_path / "program.json", None) == installed_etcd()


def test_offline_with_no_etcd_says_what_to_do(tmp_path):
    dead = f"http://127.0.0.1:{free_port()}"
    proxies = dict.fromkeys(("https_proxy", "http_proxy", "all_proxy"), dead) | {"no_proxy": ""}
    path = [one for one in os.get_exec_path() if not shutil.which("etcd", path=one)]
    cache = tmp_path / "cache"
    env = {
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "PATH": os.pathsep.join(path),
        "XDG_CACHE_HOME": str(cache),
        "RATTLER_CACHE_DIR": str(cache / "rattler"),
    }
    said = refusal(tmp_path, env=env)
    assert "could not be installed from conda-forge" in said
    assert "--etcd" in said
    assert not (cache / "watchbill" / "etcd-3.4").exists()
    assert not (tmp_path / "state" / "etcd" / "program.json").exists()


def test_credentials_with_no_endpoints_are_refused(tmp_path):
    assert "Set endpoints" in refusal(tmp_path, config=etcd_table(ca="ca.pem"))


def test_deleted_files_come_back_and_deleted_data_ends_the_service(own_service):
    service = own_service()
    state = service.state_dir
    with service.client() as client:
        node = client.request_worker("demo", command=SLEEP)
        (state / "etcd/etcd.log").unlink(missing_ok=True)
        etcd_of(service).kill()
        assert client.get_node(node.id).pid == node.pid

        names = "client.json", "ca.pem", "etcd/program.json", "etcd/lock", "etcd/client:0"
        for name in names:
            (state / name).unlink()
        (state / "etcd/owner").rename(state / "deleted")
        shutil.rmtree(state / "clusters")
        eventually(
            lambda: all(
                (state / name).exists() for name in (*names, "etcd/owner", "clusters/local")
            )
        )
        assert client.request_worker("demo", command=SLEEP).state == "ready"
        assert "Another `watchbill serve`" in run_cli(service, "serve", check=False).stderr

    shutil.rmtree(state / "etcd/data")
    eventually(lambda: not is_running(service.pid))
    assert "was deleted or moved" in service.log()
    assert is_running(node.pid)
