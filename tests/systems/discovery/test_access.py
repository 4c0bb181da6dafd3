"""An etcd that requires certificates or passwords, and the manual's roles on it."""

import pytest

from tests.store import manual
from tests.store.starting import etcd_table, refusal
from tests.store.watching import Watcher
from tests.support import SLEEP, eventually

READY = "watchbill/members/demo/supervisor/ready/"
PASSWORDS = {"SERVICE_PASSWORD": "one", "FINDER_PASSWORD": "two", "MEMBER_PASSWORD": "three"}


def check_it_works(service):
    with service.client() as client, client.register("demo", "127.0.0.1:1", state="ready"):
        assert list(client.get_supervisors("demo").addresses) == ["127.0.0.1:1"]
        node = client.request_worker("demo", command=["sh", "-c", "echo said; sleep 600"])
        eventually(lambda: list(client.stream_logs(node.id)))
        client.release_worker(node.id)
        assert b"".join(chunk.data for chunk in client.stream_logs(node.id)) == b"said\n"
        assert client.get_status().store.healthy
    assert "requires no authentication" not in service.log()


def add_roles(etcd):
    (roles,) = manual.blocks("etcd.md", "Roles")
    manual.run(roles, etcd.env | PASSWORDS | {"ROOT_PASSWORD": "zero"})
    etcd.env["ETCDCTL_USER"] = "root:zero"


def test_client_certificates(own_etcd, own_service, tmp_path):
    etcd = own_etcd(client_certificates=True)
    cert, key = etcd.issue("watchbill")
    service = own_service(config=etcd_table(endpoints=etcd.url, ca=etcd.ca, cert=cert, key=key))
    check_it_works(service)
    add_roles(etcd)
    check_it_works(service)

    cert, key = etcd.issue("finder")
    table = etcd_table(endpoints=etcd.url, ca=etcd.ca, cert=cert, key=key)
    assert "permission denied" in refusal(tmp_path / "refused", config=table)


@pytest.fixture
def service(etcd, own_service, tmp_path):
    add_roles(etcd)
    (password := tmp_path / "password").write_text(PASSWORDS["SERVICE_PASSWORD"] + "\n")
    table = etcd_table(endpoints=etcd.url, user="watchbill", password_file=password)
    return own_service(config=table)


def test_a_password_outlasts_changes_of_roles_and_a_restart(etcd, service):
    check_it_works(service)
    etcd.ctl("role", "add", "unrelated")
    etcd.stop()
    etcd.start()
    check_it_works(service)


def test_the_manuals_roles_reach_no_private_key(etcd, client, start):
    finder, member = {"ETCDCTL_USER": "finder:two"}, {"ETCDCTL_USER": "demo-member:three"}
    (finding,) = manual.blocks("discovery.md", "Finding members")
    (joining,) = manual.blocks("discovery.md", "Being a member")

    def is_denied(user, *args):
        done = etcd.ctl(*args, env=user, check=False, timeout=30)
        return done.returncode != 0 and "permission denied" in done.stderr.lower()

    client.request_worker("demo", command=["echo", "archived"])
    client.request_worker("demo", command=SLEEP)
    with Watcher(client, "demo") as watcher:
        watch = finding.replace(" get ", " watch --rev=1 ")
        watching = start(**manual.shell(watch, etcd.env | finder))
        start(**manual.shell(joining, etcd.env | member))
        watcher.until(["10.0.0.5:8786"])
    eventually(lambda: READY + "10.0.0.5:8786" in watching.lines())

    eventually(lambda: etcd.keys("watchbill/archive/"))
    private = [key for key in etcd.keys("") if not key.startswith("watchbill/members/")]
    one_of_each_kind = {key.rpartition("/")[0]: key for key in private}.values()
    assert "watchbill/private/installation/only" in one_of_each_kind
    for user in finder, member:
        assert "10.0.0.5:8786" in manual.run(finding, etcd.env | user)
        for key in one_of_each_kind:
            assert is_denied(user, "get", key), key
        assert is_denied(user, "get", "--prefix", "watchbill/")
        assert is_denied(user, "watch", "--prefix", "watchbill/private/")
        assert is_denied(user, "put", "watchbill/private/tokens/mine", "")
        assert is_denied(user, "del", "watchbill/format")
    assert is_denied(finder, "put", READY + "a:1", '{"Addr": "a:1"}')
    assert is_denied(member, "put", "watchbill/members/demo2/worker/ready/a:1", '{"Addr": "a:1"}')


def test_each_prefix_is_a_service_of_its_own(etcd, own_service):
    first, second = (
        own_service(config=etcd_table(endpoints=etcd.url, prefix=prefix))
        for prefix in ("/teams/a", "/teams/ab/")
    )
    etcd.ctl("put", "/teams/a/members/demo/supervisor/ready/a:1", '{"Addr": "a:1"}')
    with first.client() as one, second.client() as other:
        other.register("demo", "b:1", state="ready")
        assert list(one.get_supervisors("demo").addresses) == ["a:1"]
        assert list(other.get_supervisors("demo").addresses) == ["b:1"]
        assert etcd.keys("/teams/ab/members/") == ["/teams/ab/members/demo/supervisor/ready/b:1"]
    assert first.ca.read_text() != second.ca.read_text()
    assert all(key.startswith(("/teams/a/", "/teams/ab/")) for key in etcd.keys(""))
