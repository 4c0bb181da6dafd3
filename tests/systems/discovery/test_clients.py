"""Programs that know nothing of watchbill find members, and are members."""

import json
import sys
from collections import Counter

from tests.etcd_server import free_port
from tests.store import manual
from tests.store.watching import Watcher
from tests.support import HTTP_SERVER, eventually, run_cli
from tests.systems.discovery.programs import BUILT, ETCD3_PYTHON

EXAMPLES = manual.ROOT / "examples" / "etcd3"
READY = "watchbill/members/demo/supervisor/ready/"


def test_the_go_resolver_spreads_calls_and_follows_a_death(etcd, service, client, start):
    def supervisor():
        address = f"127.0.0.1:{free_port()}"
        run = ["run", "demo", "--address", address, "--ready", "grpc"]
        command = [sys.executable, "-m", "watchbill", *run, "--", BUILT / "supervisor", address]
        return address, start(command, env=service.env)

    def calls_are_spread_over(*addresses):
        return Counter(caller.lines()[-20:]) == dict.fromkeys(addresses, 20 // len(addresses))

    (first, doomed), (second, _) = supervisor(), supervisor()
    eventually(lambda: len(etcd.keys(READY)) == 2)
    caller = start([BUILT / "resolver", etcd.url])
    eventually(lambda: calls_are_spread_over(first, second))

    doomed.kill()
    eventually(lambda: etcd.keys(READY) == [READY + second])
    eventually(lambda: calls_are_spread_over(second))

    # gRPC would avoid a dead server by itself. Only the resolver can tell it of these changes.
    start([BUILT / "supervisor", third := f"127.0.0.1:{free_port()}"])
    with client.register("demo", third, state="ready", labels={"zone": "a"}) as member:
        eventually(lambda: calls_are_spread_over(second, third))
        member.mark_draining()
        eventually(lambda: calls_are_spread_over(second))


def test_the_manuals_go_code_is_what_runs():
    (code,) = manual.blocks("discovery.md", "Finding members", "go")
    assert code in (manual.ROOT / "tests/systems/discovery/go/resolver/main.go").read_text()


def test_etcd3_watches_members_and_is_one(etcd, service, client, start):
    arguments = [f"127.0.0.1:{etcd.port}", "demo"]

    def etcd3_shows(*addresses):
        eventually(lambda: watching.lines()[-1:] == [json.dumps(addresses)])

    with Watcher(client, "demo") as watcher:
        ours = client.register("demo", "127.0.0.1:1", state="ready")
        etcd.ctl("put", READY + "junk", "junk")
        watching = start([ETCD3_PYTHON, EXAMPLES / "watch.py", *arguments])
        etcd3_shows("127.0.0.1:1")

        theirs = start([ETCD3_PYTHON, EXAMPLES / "register.py", *arguments, "127.0.0.1:2"])
        watcher.until(["127.0.0.1:1", "127.0.0.1:2"])
        assert "127.0.0.1:2" in run_cli(service, "supervisors", "demo").stdout
        ours.close()
        etcd3_shows("127.0.0.1:2")

        theirs.kill()
        watcher.until([])
        etcd3_shows()


def test_etcdctl_watches_members_and_is_one(etcd, client, start):
    (finding,) = manual.blocks("discovery.md", "Finding members")
    (joining,) = manual.blocks("discovery.md", "Being a member")
    with Watcher(client, "demo") as watcher:
        watch = finding.replace(" get ", " watch --rev=1 ")
        watching = start(**manual.shell(watch, etcd.env))
        with client.register("demo", "127.0.0.1:1", labels={"zone": "a"}) as member:
            assert manual.run(finding, etcd.env) == ""
            member.mark_ready()
            key, value = manual.run(finding, etcd.env).splitlines()
            assert key == READY + "127.0.0.1:1"
            assert json.loads(value) == {"Addr": "127.0.0.1:1", "Labels": {"zone": "a"}}
        eventually(lambda: watching.lines() == ["PUT", key, value, "DELETE", key, ""])

        node = client.request_worker("demo", command=HTTP_SERVER)
        worker = f"watchbill/members/demo/worker/ready/{node.address}"
        value = etcd.ctl("get", worker, "--print-value-only").stdout
        assert json.loads(value) == {"Addr": node.address, "Node": node.id}

        theirs = start(**manual.shell(joining, etcd.env))
        watcher.until(["10.0.0.5:8786"])
        theirs.kill()
        watcher.until([])


def test_malformed_keys_are_skipped_counted_and_logged_once(etcd, service, client):
    good = '{"Addr": "127.0.0.1:9"}'
    malformed = {
        READY + "empty": "",
        READY + "text": "not JSON",
        READY + "list": "[]",
        READY + "deep": "[" * 50_000,
        READY + "number": '{"Addr": 7}',
        READY + "no-port": '{"Addr": "host"}',
        READY + "escape": r'{"Addr": "\u001b[2J\nforged line:1"}',
        READY + "surrogate": r'{"Addr": "\ud800:1"}',
        READY + "labels": '{"Addr": "127.0.0.1:9", "Labels": {"count": 1}}',
        READY + "oversized": json.dumps({"Addr": "127.0.0.1:9", "Padding": "x" * 2**20}),
        READY + "k" * 70_000: good,
        READY + "\x1b[2J\nforged line %s \udcff": "\udcff",
        "watchbill/members/": good,
        "watchbill/members/demo/captain/ready/a:1": good,
        "watchbill/members/de mo/supervisor/ready/a:1": good,
    }
    with Watcher(client, "demo") as watcher:
        for key, value in malformed.items():
            for _ in range(2):
                etcd.ctl(
                    "put", key, *([] if value else [""]), input=value, errors="surrogateescape"
                )
        # As etcd's Go endpoint manager writes it, under a key that is no address.
        etcd.ctl("put", READY + "any/name", '{"Op":0,"Addr":"127.0.0.1:1","Metadata":null}')
        watcher.until(["127.0.0.1:1"])
        assert [list(one.addresses) for one in watcher.lists] == [[], ["127.0.0.1:1"]]

        # The service lists every key again.
        etcd.stop()
        etcd.start()
        assert [one.address for one in client.list_members("demo").members] == ["127.0.0.1:1"]
        status = json.loads(run_cli(service, "status", "--json").stdout)
        assert status["malformed_key_count"] == len(malformed)
        log = service.log()
        assert log.count("Skipping the etcd key") == len(malformed)
        assert "\x1b" not in log
        assert "\nforged" not in log
        assert max(map(len, log.splitlines())) < 1000

        etcd.ctl("put", READY + "text", good)
        etcd.ctl("put", READY + "any/name", "spoiled")
        watcher.until(["127.0.0.1:9"])
        etcd.ctl("del", "--prefix", "watchbill/members/")
        watcher.until([])
        assert client.get_status().malformed_key_count == 0
