import json
import os

import pytest

from watchbill import Client, ConfigurationError, UnavailableError
from watchbill._transport.settings import load_settings, read_choices
from watchbill_server.access.certificates import new_authority


def settings(server=None, token=None, ca=None, insecure=None, **variables):
    return load_settings(read_choices(server, token, ca, insecure, {**os.environ, **variables}))


@pytest.fixture
def save(state_dir):
    def save(**changes):
        saved = {"server": "127.0.0.1:7400", "token": "saved", "ca": str(state_dir / "ca.pem")}
        (state_dir / "client.json").write_text("\ufeff" + json.dumps(saved | changes) + "\r\n")

    for name in ("ca.pem", "other.pem"):
        (state_dir / name).write_bytes(new_authority(name).certificate)
    save()
    return save


def test_arguments_beat_variables_which_beat_the_file(save):
    save(replicas=["b:2", "[::1]:3"])
    variables = {"WATCHBILL_SERVER": " c:3 , d:4,", "WATCHBILL_TOKEN": "variable"}
    found = [settings(), settings(**variables), settings("e:5", "argument", **variables)]
    assert [([str(server) for server in each.servers], each.token) for each in found] == [
        (["127.0.0.1:7400", "b:2", "[::1]:3"], "saved"),
        (["c:3", "d:4"], "variable"),
        (["e:5"], "argument"),
    ]


def test_the_saved_token_goes_only_to_the_service_that_issued_it(save, state_dir):
    assert settings("localhost:7400").token == "saved"
    assert settings("replica:1").token == "saved", "the saved CA has to vouch for this one"
    assert settings("other:1", ca=state_dir / "other.pem").token == ""
    assert settings("other:1", ca="").token == ""
    assert settings(insecure=True).token == ""
    save(ca="")
    assert (settings().token, settings("other:1").token) == ("saved", "")


def test_a_saved_insecure_holds_only_for_the_saved_service(save):
    save(ca="", insecure=True)
    assert (settings().insecure, settings().token) == (True, "saved")
    assert (settings("other:1").insecure, settings("other:1").token) == (False, "")


def test_a_token_is_stripped_and_never_shown(save, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    from_file = settings(WATCHBILL_TOKEN_FILE=str(tmp_path / "token"))
    assert from_file.token == settings(token="\ufeff secret\r\n").token == "secret"
    assert "secret" not in repr((from_file, read_choices(None, "secret", None, None, os.environ)))


@pytest.mark.parametrize("content", [None, b"", b"two words", b"\xff\xfe"])
@pytest.mark.parametrize("variable", ["WATCHBILL_CA", "WATCHBILL_TOKEN_FILE"])
def test_an_unreadable_file_is_named(save, tmp_path, monkeypatch, variable, content):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    monkeypatch.setenv(variable, str(tmp_path / "file"))
    with pytest.raises(ConfigurationError, match=f"{tmp_path}/file: .*; set {variable}"):
        Client().get_status()


@pytest.mark.parametrize("content", ["", "[]", "{", '{"server": 1}', '{"server": "a:1", "ca": 1}'])
def test_a_broken_client_file_is_named_unless_it_is_not_needed(state_dir, content):
    (state_dir / "client.json").write_text(content)
    with pytest.raises(ConfigurationError, match=r"client\.json: .*; restart"):
        Client().get_status()
    assert settings("a:1", "token", insecure=True).token == "token"


def test_with_nothing_configured_the_error_says_how_to_start():
    with pytest.raises(UnavailableError, match="watchbill serve") as caught:
        Client(wait_for_service=0).get_status()
    assert caught.value.reason == "NOT_CONFIGURED"
