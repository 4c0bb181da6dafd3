import codecs
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.etcd_server import free_port
from tests.store import manual
from tests.store.starting import etcd_table, refusal
from tests.support import SLEEP
from watchbill_server.config import load_config
from watchbill_server.errors import StartupError
from watchbill_server.store.etcd.external import external_connection


def test_an_open_etcd_is_used_with_a_warning(own_etcd, own_service):
    etcd = own_etcd()
    service = own_service(args=["--etcd", f"127.0.0.1:{free_port()}, {etcd.url}/"])
    with service.client() as client:
        client.release_worker(client.request_worker("demo", command=SLEEP).id)
        status = client.get_status()
    assert status.store.healthy
    assert not status.store.embedded
    assert any("etcd requires no authentication" in warning for warning in status.warnings)
    assert "etcd requires no authentication" in service.log()
    assert etcd.ctl("get", "watchbill/format", "--print-value-only").stdout == "1\n"
    assert all(key.startswith("watchbill/") for key in etcd.keys(""))
    assert not (service.state_dir / "etcd").exists()


def test_the_manuals_config_works_with_files_saved_on_windows(own_etcd, own_service, tmp_path):
    etcd = own_etcd(tls=True)
    etcd.add_user("watchbill", "pass wörd", readwrite="watchbill/")
    etcd.enable_auth()
    (folder := tmp_path / "service0").mkdir()
    for name, data in ("ca.pem", etcd.ca.read_bytes()), ("password", "pass wörd\n".encode()):
        (folder / name).write_bytes(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    (config,) = manual.blocks("etcd.md", "Embedded or your own", "toml")
    service = own_service(config=re.sub(r"https://etcd\d:2379", etcd.url, config))
    with service.client() as client:
        assert client.get_status().store.healthy
    assert "requires no authentication" not in service.log()
    assert "pass wörd" not in service.log()


def test_a_newer_format_is_refused_and_nothing_changes(own_etcd, tmp_path):
    etcd = own_etcd()
    etcd.ctl("put", "watchbill/format", "2")
    before = etcd.json("get", "--prefix", "")
    said = refusal(tmp_path, args=["--etcd", etcd.url, "--after-restore"])
    assert "format '2'" in said
    assert "Upgrade" in said
    assert etcd.json("get", "--prefix", "") == before
    assert "found 0 leases" in etcd.ctl("lease", "list").stdout


@pytest.mark.slow
def test_an_etcd_that_cannot_be_used_is_named_with_a_hint(own_etcd, tmp_path):
    etcd, nowhere = own_etcd(tls=True), f"127.0.0.1:{free_port()}"
    etcd.add_user("watchbill", "right-secret", readwrite="watchbill/")
    etcd.enable_auth()
    (tmp_path / "right").write_text("right-secret")
    (tmp_path / "wrong").write_text("wrong-secret")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    good = {
        "endpoints": etcd.url,
        "ca": etcd.ca,
        "user": "watchbill",
        "password_file": tmp_path / "right",
    }
    cases = {
        f"no answer from etcd at {nowhere}.*refused.*is running": {"endpoints": nowhere},
        "does not trust the certificate.*Set ca": good | {"ca": tmp_path / "other.pem"},
        "authentication failed.*password_file": good | {"password_file": tmp_path / "wrong"},
        "not admitted.*Check user": {"endpoints": etcd.url, "ca": etcd.ca},
        "permission denied.*the whole prefix": good | {"prefix": "other"},
    }
    # Some wait a while for etcd to turn up, so all wait together.
    with ThreadPoolExecutor(len(cases)) as pool:
        refusals = {
            pattern: pool.submit(refusal, tmp_path / str(number), config=etcd_table(**keys))
            for number, (pattern, keys) in enumerate(cases.items())
        }
    for pattern, said in refusals.items():
        assert re.search(pattern, said.result())
        assert "-secret" not in said.result()
    assert etcd.keys() == []


@pytest.mark.parametrize(
    ("url", "keys", "message"),
    [
        ("https://a:1", {"ca": "junk"}, "etcd.ca: it holds no certificate"),
        ("https://a:1", {"ca": "empty"}, "etcd.ca: it holds no certificate"),
        ("https://a:1", {"ca": "absent"}, "etcd.ca: cannot read"),
        (
            "https://a:1",
            {"cert": "ca.pem", "key": "other-key.pem"},
            "not a certificate and its key",
        ),
        ("http://a:1", {"ca": "ca.pem"}, "Write https://"),
        ("http://a:1", {"quota": "4GiB"}, "etcd.quota is for the embedded etcd"),
        ("http://me:secret@a:1", {}, "use user and password_file"),
        ("http://a", {}, "write host:port"),
    ],
)
def test_bad_settings_are_refused_before_any_call(tmp_path, url, keys, message):
    (tmp_path / "junk").write_text("junk")
    (tmp_path / "empty").touch()
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().private_key_pem.write_to_path(tmp_path / "other-key.pem")
    (tmp_path / "config.toml").write_text(etcd_table(**keys))
    with pytest.raises(StartupError, match=message):
        external_connection([url], load_config(tmp_path / "config.toml"))
