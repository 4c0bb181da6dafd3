import datetime
import ssl

import psutil
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from tests.access.wire import Wire
from tests.support import SLEEP, eventually, is_running
from watchbill_server.api import listener
from watchbill_server.config import load_config
from watchbill_server.errors import StartupError

FILES = '[tls]\ncert = "{0}/cert.pem"\nkey = "{0}/key.pem"\nca = "{0}/ca.pem"'
BOM = b"\xef\xbb\xbf"


def now():
    return datetime.datetime.now(datetime.timezone.utc)


def presented(service):
    host, _, port = service.address.rpartition(":")
    return x509.load_pem_x509_certificate(ssl.get_server_certificate((host, int(port))).encode())


def install(folder, root, *, issuer=None, name="127.0.0.1", save=bytes, **options):
    issued = (issuer or root).issue_cert(name, **options)
    chain = b"".join(blob.bytes() for blob in issued.cert_chain_pems)
    (folder / "cert.pem").write_bytes(save(chain))
    (folder / "key.pem").write_bytes(save(issued.private_key_pem.bytes()))
    (folder / "ca.pem").write_bytes(save(root.cert_pem.bytes()))
    return x509.load_pem_x509_certificate(chain)


def as_on_windows(pem):
    return BOM + pem.replace(b"\n", b"\r\n")


def answers_a_new_connection(service):
    with Wire(service) as wire:
        return wire.outcome("AdminService.GetStatus") == "OK"


def test_the_users_own_certificate_is_served_and_replaced_from_disk(own_service, tmp_path):
    root = trustme.CA()
    first = install(tmp_path, root, issuer=root.create_child_ca(), save=as_on_windows)
    service = own_service(config=FILES.format(tmp_path))
    assert presented(service) == first
    with service.client() as client, Wire(service) as wire:
        assert client.get_status().warnings == ()
        node = client.request_worker("demo", command=SLEEP)
        watch = wire.open("ClusterService.WatchNodes").send(app="demo")
        watch.read()

        (tmp_path / "key.pem").write_bytes(root.issue_cert("other").private_key_pem.bytes())
        eventually(lambda: presented(service) and "Keeping the certificate" in service.log())
        assert presented(service) == first

        second = install(tmp_path, root)
        eventually(lambda: presented(service) == second)
        assert answers_a_new_connection(service)
        assert is_running(node.pid)
        client.release_worker(node.id, no_wait=True)
        assert watch.read().nodes[0].reason == "released"


def test_our_certificate_is_renewed_without_dropping_runners(own_service):
    service = own_service(config='[tls]\nlifetime = "4s"')
    ca, first = service.ca.read_bytes(), presented(service)
    with service.client() as client, Wire(service) as wire:
        node = client.request_worker("demo", command=["sh", "-c", "echo here; exec sleep 600"])
        watch = wire.open("ClusterService.WatchSupervisors").send(app="demo")
        watch.read()
        in_use, runner = presented(service), psutil.Process(int(node.job_id))
        [connection] = runner.net_connections()

        eventually(lambda: now() > in_use.not_valid_after_utc + datetime.timedelta(seconds=0.5))
        assert presented(service) not in (first, in_use)
        assert service.ca.read_bytes() == ca
        assert answers_a_new_connection(service)
        assert client.get_node(node.id) == node
        assert runner.net_connections() == [connection]
        assert b"".join(chunk.data for chunk in client.stream_logs(node.id)) == b"here\n"
        with client.register("demo", "a:1", state="ready"):
            assert watch.read().addresses == ["a:1"]


def users_security(folder, host="127.0.0.1"):
    (folder / "config.toml").write_text(FILES.format("."))
    return listener.users_security(load_config(folder / "config.toml"), host)


def with_password(folder):
    key = serialization.load_pem_private_key((folder / "key.pem").read_bytes(), None)
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("cert.pem", None, "tls.cert: cannot read"),
        ("cert.pem", lambda _: b"\x30\x82\xff", "PEM"),
        ("key.pem", with_password, "no password"),
        ("key.pem", lambda _: trustme.CA().private_key_pem.bytes(), "does not belong"),
        ("ca.pem", lambda _: b"\x30\x82\xff", "tls.ca: .*PEM"),
        ("ca.pem", lambda _: b"", "tls.ca: .*PEM"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, file, content, said):
    install(tmp_path, trustme.CA())
    if content:
        (tmp_path / file).write_bytes(content(tmp_path))
    else:
        (tmp_path / file).unlink()
    with pytest.raises(StartupError, match=said):
        users_security(tmp_path)


def test_an_expired_certificate_is_refused(tmp_path):
    install(tmp_path, trustme.CA(), not_after=datetime.datetime(2020, 2, 2))
    with pytest.raises(StartupError, match="expired on 2020-02-02"):
        users_security(tmp_path)


def test_a_key_beside_the_ca_is_not_handed_out(tmp_path):
    root = trustme.CA()
    install(tmp_path, root)
    (tmp_path / "ca.pem").write_bytes(root.private_key_pem.bytes() + root.cert_pem.bytes())
    assert users_security(tmp_path).ca == root.cert_pem.bytes()


def test_a_certificate_that_jobs_would_not_trust_is_warned_of(tmp_path):
    install(tmp_path, trustme.CA(), name="*.example.org")
    assert users_security(tmp_path, "watchbill.example.org").warnings == ()
    [wrong_name] = users_security(tmp_path, "127.0.0.1").warnings
    assert "127.0.0.1" in wrong_name
    assert "--advertise" in wrong_name

    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    [wrong_ca] = users_security(tmp_path, "watchbill.example.org").warnings
    assert "issuer" in wrong_ca
