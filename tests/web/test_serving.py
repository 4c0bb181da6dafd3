import json
import socket

from tests.support import eventually, run_cli
from tests.web.visiting import PRETEND, metric, redeem, visit
from watchbill_server.testing import Service


def test_what_went_over_plain_http_ends_with_the_replica_and_logs_are_json(own_service):
    service = own_service(config=PRETEND, args=["--log-format=JSON"])
    with service.client() as client:
        node = client.request_worker("demo", command=["true"], request_id="first")
        signed_in = redeem(service, client.create_dashboard_link()).json["token"]
        unused = client.create_dashboard_link()
    assert metric(service, "watchbill_node_time_to_ready_seconds_count") == 1
    url = service.http
    service.kill()
    service.start()
    assert service.http == url
    eventually(lambda: visit(service, "/internal/overview", signed_in).status == 401)
    assert redeem(service, unused).status == 401

    lines = [json.loads(line) for line in service.log().splitlines()]
    [ready] = [line for line in lines if line.get("node_id") == node.id]
    assert (ready["level"], ready["app"], ready["request_id"]) == ("info", "demo", "first")
    assert signed_in not in service.log()


def test_a_port_that_was_asked_for_must_be_free(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--listen=127.0.0.1:0", f"--http=127.0.0.1:{taken.getsockname()[1]}")
        done = run_cli(Service(tmp_path), "serve", *flags, check=False)
    assert done.returncode == 1
    assert "choose another with --http" in done.stderr
