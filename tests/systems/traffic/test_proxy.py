"""`watchbill proxy`, with the real Caddy."""

import contextlib
import http.client
import queue
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from tests.support import HTTP_SERVER, eventually, fetch, is_running, run_cli
from tests.systems.polyglot.programs import Program
from tests.systems.traffic.members import grpc_member


@pytest.fixture
def connect(stack):
    return lambda proxy: stack.enter_context(
        contextlib.closing(http.client.HTTPConnection(proxy.address, timeout=30))
    )


def ask(connection, path="/", body=None):
    connection.request("POST" if body else "GET", path, body)
    return connection.getresponse()


def who(proxy):
    return fetch(proxy.address).strip()


def until_served_by(proxy, *members):
    eventually(lambda: {who(proxy) for _ in range(25)} == {one.address for one in members})


def test_a_change_cuts_no_stream_or_websocket(start_proxy, join, connect):
    old = join()
    proxy = start_proxy().until_it_has(old)
    stream = ask(connect(proxy), "/stream")
    assert stream.readline().decode().strip() == old.address
    host, _, port = proxy.address.partition(":")
    with socket.create_connection((host, port), 30) as raw, raw.makefile("rwb", 0) as upgraded:
        upgraded.write(
            b"GET /socket HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        assert b" 101 " in upgraded.readline()
        http.client.parse_headers(upgraded)

        new = join(host="localhost")
        old.leave()
        until_served_by(proxy, new)

        upgraded.write(b"still here\n")
        assert upgraded.readline() == b"still here\n"
    old.may_finish.set()
    assert stream.read().decode().strip() == old.address


def test_an_answer_streams_while_its_request_is_still_being_sent(start_proxy, join, connect):
    connection = connect(start_proxy().until_it_has(join()))
    connection.request("POST", "/lines", b"one\n", {"Content-Length": "8"})
    answer = connection.getresponse()
    assert answer.readline() == b"one\n"
    connection.send(b"two\n")
    assert answer.read() == b"two\n"


def test_grpc_shares_the_port_and_its_stream_outlasts_a_change(start_proxy, join):
    old = join(grpc_member)
    proxy = start_proxy().until_it_has(old)
    with grpc.insecure_channel(proxy.address, [("grpc.enable_http_proxy", 0)]) as channel:
        sent = queue.Queue()
        echoes = channel.stream_stream("/test.Member/Echo")(iter(sent.get, None), timeout=60)
        sent.put(b"one")
        assert next(echoes) == b"one"

        new = join(grpc_member)
        old.leave()
        call = channel.unary_unary("/test.Member/Who")
        eventually(lambda: {call(b"").decode() for _ in range(25)} == {new.address})

        sent.put(b"two")
        sent.put(None)
        assert list(echoes) == [b"two"]
        missing = channel.unary_unary("/test.Member/Missing")
        assert {missing.future(b"").code() for _ in range(300)} == {grpc.StatusCode.UNIMPLEMENTED}


def test_the_least_loaded_gets_requests_also_after_a_change(start_proxy, join, connect):
    busy = join()
    proxy = start_proxy().until_it_has(busy)
    ask(connect(proxy), "/stream").readline()
    ask(connect(proxy), "/stream").readline()
    idle = [join(), join()]
    until_served_by(proxy, *idle)
    assert busy.address not in {who(proxy) for _ in range(50)}


def test_kept_connections_lose_no_post_while_members_come_and_go(start_proxy, join, connect):
    member = join()
    proxy = start_proxy().until_it_has(member)
    is_over = threading.Event()

    def post(connection):
        statuses = set()
        while not is_over.is_set():
            with ask(connection, body=b"text") as answer:
                statuses.add((answer.status, answer.read(), answer.will_close))
        return statuses

    with ThreadPoolExecutor(2) as threads:
        posting = [threads.submit(post, connect(proxy)) for _ in range(2)]
        try:
            for _ in range(5):
                member.leave()
                member = join()
                until_served_by(proxy, member)
        finally:
            is_over.set()
    assert [one.result() for one in posting] == 2 * [{(200, b"text", False)}]


def test_a_refusal_goes_to_another_member_but_a_crash_does_not(
    start_proxy, join, connect, client, app, stack
):
    refusing = stack.enter_context(socket.socket())
    refusing.bind(("127.0.0.1", 0))
    connection = connect(proxy := start_proxy().until_it_has())
    address = f"127.0.0.1:{refusing.getsockname()[1]}"
    stack.enter_context(client.register(app, address, role="worker", state="ready"))
    members = [join(), join()]
    proxy.until(lambda: len(proxy.latest["members"]) == 3)
    body = 2**20 * b"x"
    assert all(ask(connection, body=body).read() == body for _ in range(20))

    assert ask(connection, "/crash").status == 502
    assert sum("/crash" in member.paths for member in members) == 1


def test_a_request_is_held_until_there_is_a_member_or_time_is_up(start_proxy, join, connect):
    patient, hasty = start_proxy(), start_proxy("--hold", "1s")
    held = connect(patient.until_it_has())
    held.request("POST", "/", b"held")
    connection = connect(hasty.until_it_has())
    for body in (b"unread", 2000 * b"x", None):
        refused = ask(connection, body=body)
        assert refused.status == 503
        assert refused.read() == b"No member was ready and reachable in 1 s.\n"
    join()
    assert held.getresponse().read() == b"held"


def test_a_member_learns_that_its_caller_has_left(start_proxy, join, connect):
    member = join()
    connection = connect(start_proxy().until_it_has(member))
    with ask(connection, "/endless") as answer:
        answer.readline()
    connection.close()
    assert member.was_left.wait(30)


def test_template_and_role_choose_the_members(start_proxy, join, client, app):
    template = {"command": HTTP_SERVER}
    client.apply_app(app, workers={"small": template, "large": template})
    small, _ = (client.request_worker(app, template=name) for name in ("small", "large"))
    supervisor, _ = join(role="supervisor"), join()
    of_template, of_role = start_proxy("--template", "small"), start_proxy("--role", "Supervisor")
    assert "Directory listing" in fetch(of_template.until_it_has(small).address)
    assert who(of_role.until_it_has(supervisor)) == supervisor.address


def test_a_template_that_matches_nothing_is_named(service, app):
    command = [sys.executable, "-m", "watchbill", "proxy", app, "--listen=127.0.0.1:0"]
    with Program([*command, "--template=smal"], env=service.env) as proxy:
        proxy.until(lambda: f"No workers of {app} with the template smal are" in proxy.output)


def test_it_keeps_its_list_while_the_service_is_away(own_service, start_proxy, join, stack):
    service = own_service(warm=False)
    client = stack.enter_context(service.client())
    first = join(client=client)
    proxy = start_proxy(service=service).until_it_has(first)
    service.kill()
    assert who(proxy.until_it_has(first, stale=True)) == first.address
    service.start()
    until_served_by(proxy, first, join(client=client))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_caddy_opens_no_other_socket_and_ends_with_the_command(start_proxy, join, number):
    member = join()
    proxy = start_proxy().until_it_has(member)
    assert who(proxy) == member.address
    [caddy] = psutil.Process(proxy.process.pid).children()
    listening = [one.laddr for one in caddy.net_connections("all") if not one.raddr]
    assert {"{}:{}".format(*one) for one in listening if one} == {proxy.address}
    proxy.process.send_signal(number)
    proxy.wait()
    eventually(lambda: not is_running(caddy.pid))
    assert "Traceback" not in proxy.output


def test_it_ends_with_caddy_or_its_token(start_proxy, join, service, client, app):
    member = join()
    proxy = start_proxy().until_it_has(member)
    who(proxy)
    psutil.Process(proxy.process.pid).children()[0].kill()
    assert (proxy.wait(), "Caddy ended with status -9" in proxy.output) == (1, True)

    env = service.env | {"WATCHBILL_TOKEN": client.create_token(app, "read", app="other").token}
    refused = run_cli(service, "proxy", app, "--listen=127.0.0.1:0", env=env, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "for the app 'other' alone" in refused.stderr


def without_dns(folder, then="true"):
    """A prefix for a command, which then sees `hosts: files` in nsswitch.conf."""
    (file := folder / "nsswitch.conf").write_text("passwd: files\nhosts:\tfiles  # no DNS\n")
    script = f'mount --bind "$0" /etc/nsswitch.conf && {then} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, file]


def test_it_works_without_dns_and_names_a_host_that_does_not_resolve(
    start_proxy, join, client, app, tmp_path
):
    proxy = start_proxy(prefix=without_dns(tmp_path)).until_it_has()
    with client.register(app, "absent:1", role="worker", state="ready"):
        until_served_by(proxy, join(), join(host="localhost"))
        eventually(lambda: who(proxy) and "absent does not" in proxy.output)
    assert proxy.output.count("The name absent does not resolve") == 1
    [caddy] = psutil.Process(proxy.process.pid).children()
    proxy.process.kill()
    eventually(lambda: not is_running(caddy.pid))


def test_without_dns_or_user_namespaces_it_says_so_at_once(start_proxy, tmp_path):
    # The limit is that of the test's own namespace.
    proxy = start_proxy(prefix=without_dns(tmp_path, "echo 0 >/proc/sys/user/max_user_namespaces"))
    assert (proxy.wait(), "`hosts: files dns`" in proxy.output) == (1, True)


def test_a_port_in_use_is_refused(start_proxy, service, app):
    address = start_proxy().until_it_has().address
    refused = run_cli(service, "proxy", app, "--listen", address, check=False)
    assert (refused.returncode, "the port is in use" in refused.stderr) == (1, True)
