from tests.access.wire import Wire
from tests.support import SLEEP, run_cli
from watchbill import Client
from watchbill_server.testing import Service


def test_it_warns_and_needs_no_token_except_of_runners(own_service):
    service = own_service(args=["--insecure"])
    assert "WARNING --insecure is on" in service.log()
    with Client(service.address, token="", insecure=True) as client:
        assert any("--insecure" in warning for warning in client.get_status().warnings)
        assert client.request_worker("demo", command=SLEEP).state == "ready"
    with Wire(service) as wire:
        assert wire.outcome("AdminService.ListTokens", "left-over-token") == "OK"
        hello = {"runner_id": "second", "job_id": "second"}
        outcomes = [
            wire.outcome("RunnerService.Attach", token, hello=hello)
            for token in (None, "wbjob_x_00", service.token)
        ]
        assert outcomes == ["TOKEN_MISSING", "TOKEN_INVALID", "SCOPE_TOO_LOW"]


def test_it_is_refused_off_loopback_unless_the_config_allows_it(tmp_path):
    # The state folder cannot be made, so even a serve that passes the check never listens.
    (tmp_path / "file").touch()
    service = Service(tmp_path / "file")
    arguments = ("serve", "--insecure", "--listen", "0.0.0.0:0")
    refused = run_cli(service, *arguments, check=False)
    assert refused.returncode == 2
    assert "allow_insecure = true" in refused.stderr

    (tmp_path / "config.toml").write_text("allow_insecure = true")
    allowed = run_cli(service, *arguments, "--config", tmp_path / "config.toml", check=False)
    assert allowed.returncode == 1
    assert "WATCHBILL_STATE_DIR" in allowed.stderr
