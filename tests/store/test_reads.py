import contextlib
import time

from aetcd import rpc

from tests.store.starting import etcd_table
from tests.store.watching import Watcher
from tests.support import eventually
from watchbill_server.store.etcd.client import Connection, Etcd
from watchbill_server.util.tasks import running


def put(key, value=""):
    return rpc.TxnRequest(success=[{"request_put": {"key": key.encode(), "value": value.encode()}}])


async def test_reads_are_linearizable_on_a_busy_shared_etcd(own_etcd, own_service):
    etcd = own_etcd()
    service = own_service(args=["--etcd", etcd.url])
    neighbour = Etcd(Connection([f"127.0.0.1:{etcd.port}"]))

    async def chatter():
        while True:
            await neighbour.transact(put("neighbour"))

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(neighbour.aclose)
        client = await stack.enter_async_context(service.async_client())
        await stack.enter_async_context(running(chatter()))
        for port in range(1, 26):
            key, address = "watchbill/members/demo/supervisor/ready/one", f"127.0.0.1:{port}"
            await neighbour.transact(put(key, f'{{"Addr": "{address}"}}'))
            # The latest revision is then one that the service's watch never delivers.
            latest = await neighbour.transact(put("neighbour"))
            seen = await client.get_supervisors("demo")
            assert (list(seen.addresses), seen.stale) == ([address], False)
            assert seen.revision >= latest.header.revision


def test_an_expired_token_is_renewed_unnoticed(own_etcd, own_service, tmp_path):
    (tmp_path / "signing").write_text("s" * 32)
    (tmp_path / "password").write_text("secret")
    # etcd's default tokens live for as long as they are used. These expire regardless.
    etcd = own_etcd(
        flags=[f"--auth-token=jwt,sign-method=HS256,priv-key={tmp_path}/signing,ttl=2s"]
    )
    etcd.add_user("watchbill", "secret", readwrite="watchbill/")
    etcd.enable_auth()
    table = etcd_table(endpoints=etcd.url, user="watchbill", password_file=tmp_path / "password")
    service = own_service(config=table)

    def expiries():
        return (etcd.folder / "etcd.log").read_text().lower().count("token is expired")

    with service.client(outage_timeout=0) as client, Watcher(client, "demo") as watcher:

        def write_and_read():
            address = f"127.0.0.1:{time.monotonic_ns() % 60_000 + 1}"
            with client.register("demo", address, state="ready"):
                assert list(client.get_supervisors("demo").addresses) == [address]
                watcher.until([address])
            return expiries() > before

        for _ in range(2):
            before = expiries()
            eventually(write_and_read)
        assert not any(one.stale for one in watcher.lists)
    assert "Out of touch" not in service.log()
