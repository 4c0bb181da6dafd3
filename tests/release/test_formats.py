"""What an earlier release stored opens whole. A fixture is never changed once it is released."""

import base64
import json
from pathlib import Path

import pytest
from google.protobuf.message import Message

from tests.release.stored import answers, end_old_replica, install
from watchbill import AlreadyExistsError
from watchbill_server.store.state import FORMAT, State
from watchbill_server.testing import Service

HERE = Path(__file__).parent
FIXTURES = pytest.mark.parametrize("fixture", sorted(HERE.glob("format_*")), ids=lambda f: f.name)


def cut_to(now, then):
    """Later releases may tell more: further fields, and further events."""
    if isinstance(then, dict):
        return {key: cut_to(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [cut_to(*pair) for pair in zip(now, then, strict=False)]
    return now


@FIXTURES
def test_a_service_opens_it_and_carries_on(fixture, tmp_path):
    install(fixture, tmp_path / "state")
    then = json.loads((fixture / "answers.json").read_text())
    config = (fixture / "config.toml").read_text()
    with Service(tmp_path, config=config) as service, service.client(app="shop") as client:
        assert cut_to(answers(client), then) == then
        with pytest.raises(AlreadyExistsError):
            client.request_worker(request_id="owned")
        rejoined = client.request_worker(request_id="owned", owner="owner", memory_bytes="1GiB")
        kept = {node["id"] for node in then["nodes"] if node["kept"] and node["app"] == "shop"}
        assert rejoined.id in {node["id"] for node in then["nodes"]}
        end_old_replica(service.state_dir)
        client.scale(None, 3, timeout=30)
        assert kept < {node.id for node in client.list_nodes()}
        assert client.down("shop").released_count == 7
        assert "Traceback" not in service.log()


def test_an_app_rolls_back_to_a_stored_version(tmp_path):
    fixture = HERE / "format_1_0.2.0"
    install(fixture, tmp_path / "state")
    config = (fixture / "config.toml").read_text()
    with Service(tmp_path, config=config) as service, service.client(app="site") as client:
        end_old_replica(service.state_dir)
        assert client.rollback(timeout=30).workers["default"].labels == {"version": "v1"}


@FIXTURES
def test_no_field_is_unknown_and_the_latest_has_every_kind_of_record(fixture):
    state = State()
    for pair in json.loads((fixture / "etcd.json").read_text()):
        table, row_id = state.locate(pair["key"].removeprefix("watchbill/"))
        if table:
            table.store(row_id, base64.b64decode(pair["value"]), 1, pair["modified"], 0)
    is_latest = fixture == max(HERE.glob(f"format_{FORMAT}*"))
    for table in state.tables.values():
        assert table.malformed == {}, table.prefix
        assert table.rows or not is_latest, table.prefix
        for record in (row.value for row in table.rows.values()):
            if isinstance(record, Message):
                size = record.ByteSize()
                record.DiscardUnknownFields()
                assert record.ByteSize() == size, table.prefix
