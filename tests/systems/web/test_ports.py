"""The usual port, and addresses beyond loopback, which are safe to use only in the box."""

import json
import socket
import subprocess
import sys
import urllib.error

import pytest
import trustme

from tests.etcd_server import EtcdServer
from tests.support import eventually, run_cli
from tests.web.visiting import redeem, visit
from watchbill import WatchbillError
from watchbill_server.testing import Service


def test_serve_goes_on_without_the_usual_port(tmp_path, own_service):
    service, log = Service(tmp_path), tmp_path / "serve.log"
    with EtcdServer(tmp_path / "etcd") as etcd, socket.create_server(("127.0.0.1", 7480)):
        command = [sys.executable, "-m", "watchbill", "serve", "--etcd", etcd.url]
        with log.open("w") as output:
            serve = subprocess.Popen(command, env=service.env, stderr=output)
        try:
            eventually(lambda: "Serving on" in service.log(), timeout=60)
            assert "without the dashboard and metrics. The port of 127.0.0.1:7480" in service.log()
            assert json.loads((service.state_dir / "client.json").read_text())["http"] == ""
            refused = run_cli(service, "dashboard", check=False)
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "--http" in refused.stderr

            peer = own_service(args=["--etcd", etcd.url])
            assert run_cli(service, "dashboard").stdout.startswith(f"{peer.http}/#")
            peer.stop()
        finally:
            serve.terminate()
            serve.wait()


def test_another_address_gets_tls_and_a_sign_in_that_outlasts_a_restart(own_service):
    service = own_service(args=["--http=0.0.0.0:0"])
    assert service.http.startswith("https://127.0.0.1:")
    with pytest.raises(OSError):
        visit(service, "/healthz", url=service.http.replace("https", "http"))
    with service.client() as client:
        token = redeem(service, client.create_dashboard_link(), ca=service.ca).json["token"]
    service.stop()
    service.start()
    assert visit(service, "/internal/overview", token, ca=service.ca).status == 200
    with service.client(token=token) as browser:
        for more in (browser.create_dashboard_link, lambda: browser.publish_event("demo", "a.b")):
            with pytest.raises(WatchbillError) as refusal:
                more()
            assert refusal.value.reason == "SCOPE_TOO_LOW"


def test_a_replaced_certificate_is_served(own_service, tmp_path):
    def install(name):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / name)
        pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        pem.write_to_path(tmp_path / "pair.pem")
        return tmp_path / name

    def is_trusted_by(ca):
        try:
            return visit(service, "/healthz", ca=ca).status == 200
        except urllib.error.URLError:
            return False

    old = install("old.pem")
    config = f'[tls]\ncert = "{tmp_path}/pair.pem"\nkey = "{tmp_path}/pair.pem"\nca = "{old}"'
    service = own_service(config=config, args=["--http=0.0.0.0:0"])
    assert is_trusted_by(old)
    new = install("new.pem")
    eventually(lambda: is_trusted_by(new))


def test_insecure_http_is_refused_beyond_loopback(tmp_path):
    done = run_cli(Service(tmp_path), "serve", "--insecure", "--http=0.0.0.0:0", check=False)
    assert done.returncode == 2
    assert "allow_insecure" in done.stderr
