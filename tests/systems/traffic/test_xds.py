"""Stock gRPC clients in four languages, which know only what `watchbill xds-bootstrap` printed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from tests.access.test_certificates import FILES, install
from tests.support import eventually, run_cli
from tests.systems.polyglot.programs import QUICK_JVM, without_proxies
from tests.systems.traffic.members import grpc_member

ROOT = Path(__file__).parents[3]
BUILT = ROOT / ".envs/traffic"
COMMANDS = {
    "python": [sys.executable, Path(__file__).with_name("clients") / "client.py"],
    "go": [BUILT / "go/client"],
    "java": ["java", "-cp", f"{BUILT}/java:{BUILT}/java/lib/*", "Client"],
    "node": ["node", BUILT / "node/main.js"],
}


class Caller:
    def __init__(self, process):
        self._process = process

    def round(self):
        """Who answered 20 calls, or the error."""
        self._process.stdin.write(b"\n")
        line = self._process.stdout.readline()
        assert line, self._process.args
        return line.decode().strip()

    def until_it_calls(self, *members):
        """No call may fail meanwhile."""

        def is_current():
            said = self.round()
            assert not said.startswith("error:"), (self._process.args, said)
            return said == " ".join(sorted(member.address for member in members))

        eventually(is_current, 60)


@pytest.fixture
def dial(stack, tmp_path):
    def trusting(ca):
        """Java ignores the bootstrap's CA, and takes it as the manual says."""
        if not (store := tmp_path / "trust.p12").exists():
            keytool = ["keytool", "-importcert", "-noprompt", "-file", ca, "-keystore", store]
            subprocess.run([*keytool, "-storepass", "public"], check=True)
        return f" -Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=public"

    def dial(service, target, *flags, languages=COMMANDS):
        bootstrap = run_cli(service, "xds-bootstrap", *flags).stdout
        assert not service.token or service.token not in bootstrap
        env = without_proxies(service.env) | QUICK_JVM | {"GRPC_XDS_BOOTSTRAP_CONFIG": bootstrap}
        if "java" in languages:
            env["JDK_JAVA_OPTIONS"] += trusting(service.ca)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        callers = []
        for language in languages:
            program, *args = COMMANDS[language]
            if language == "node" and '"tls"' in bootstrap:
                args.insert(0, f"--import={ROOT}/examples/xds-tls.mjs")
            process = subprocess.Popen([program, *args, f"xds:///{target}"], env=env, **pipes)
            stack.callback(stack.enter_context(process).kill)
            callers.append(Caller(process))
        return callers

    return dial


def test_they_follow_the_ready_workers(service, app, join, dial, client, stack):
    first, named = join(grpc_member), join(grpc_member, "localhost")
    join(grpc_member, role="supervisor")
    starting = stack.enter_context(grpc_member())
    registration = stack.enter_context(client.register(app, starting.address, role="worker"))
    callers = dial(service, app, "--app", app)
    for caller in callers:
        caller.until_it_calls(first, named)

    registration.mark_ready()
    first.leave()
    for caller in callers:
        caller.until_it_calls(named, starting)

    named.leave()
    registration.mark_draining()
    for language, caller in zip(COMMANDS, callers, strict=True):
        # Java takes an empty list for an error, and keeps its last one.
        if language != "java":
            eventually(lambda caller=caller: caller.round().startswith("error:"))
    last = join(grpc_member)
    for caller in callers:
        eventually(lambda caller=caller: caller.round() == last.address)
    assert "rejected" not in service.log()


def test_they_outlast_a_replica(own_etcd, own_service, app, join, dial, stack):
    args = ["--etcd", own_etcd().url]
    lost, kept = (own_service(args=args, warm=False) for _ in range(2))
    both = f"{lost.address},{kept.address}"
    client = stack.enter_context(lost.client(server=both))
    first = join(grpc_member, role="supervisor", client=client)
    target = f"{app}/supervisor"
    callers = dial(lost, target, f"--server={both}")
    for caller in callers:
        caller.until_it_calls(first)

    lost.kill()
    assert [caller.round() for caller in callers] == len(callers) * [first.address]
    second = join(grpc_member, role="supervisor", client=client)
    newcomers = dial(kept, target, f"--server={both}")
    for caller in callers + newcomers:
        caller.until_it_calls(first, second)

    # Whichever replica a client had chosen, it has now lost it.
    lost.start()
    eventually(lambda: len(client.get_status().replicas) >= 2)
    kept.kill()
    third = join(grpc_member, role="supervisor", client=client)
    for caller in callers + newcomers:
        caller.until_it_calls(first, second, third)


def test_a_sites_own_certificate_is_trusted(own_service, app, join, dial, stack, tmp_path):
    root = trustme.CA()
    install(tmp_path, root, issuer=root.create_child_ca())
    service = own_service(config=FILES.format(tmp_path), warm=False)
    member = join(grpc_member, client=stack.enter_context(service.client()))
    # This certificate does not name localhost, by which clients find the other replicas.
    for caller in dial(service, app, f"--server={service.address},127.0.0.1:1"):
        caller.until_it_calls(member)


def test_an_insecure_service_is_dialled_without_tls(own_service, app, join, dial, stack):
    service = own_service(args=["--insecure"], warm=False)
    member = join(grpc_member, client=stack.enter_context(service.client()))
    for caller in dial(service, app, languages=["python", "node"]):
        caller.until_it_calls(member)


def test_the_bootstrap_holds_a_read_token_of_its_own(service, client, app):
    made = run_cli(service, "xds-bootstrap", "--app", app, "--ttl", "1h")
    [info] = [one for one in client.list_tokens() if one.name in made.stderr]
    assert (info.scope, info.app, bool(info.expires_at)) == ("read", app, True)

    env = service.env | {"WATCHBILL_TOKEN": json.loads(made.stdout)["node"]["metadata"]["token"]}
    refused = run_cli(service, "xds-bootstrap", env=env, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "ask an admin" in refused.stderr
