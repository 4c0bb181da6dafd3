import itertools

import pytest

from tests.controllers.apps.support import history
from tests.support import SLEEP, eventually
from watchbill import CursorExpiredError, InvalidArgumentError, WatchbillError


def test_promise_8_a_reader_resumes_from_any_cursor_with_no_gap_and_no_repeat(own_service):
    service = own_service(config='[clusters.pretend]\ndriver = "dummy"')
    with service.client(app="demo") as client, client.watch_events() as follower:
        client.request_workers(None, 3, command=SLEEP)
        followed = [next(follower), next(follower)]
        service.kill()
        service.start()
        client.down("demo")
        last = client.publish_event(None, "test.end")
        followed += itertools.takewhile(lambda event: event != last, follower)
        events = history(client)
        assert events == [*followed, last]
        assert [event.cursor for event in events] == sorted({event.cursor for event in events})
        for place, event in enumerate(events, 1):
            assert list(client.watch_events(after=event.cursor, follow=False)) == events[place:]


def test_promise_8_a_cursor_from_before_the_oldest_kept_event_is_refused(own_service):
    with own_service(config='[limits]\nkeep_events = "1s"').client(app="demo") as client:
        first, second = (client.publish_event(None, "test.old") for _ in range(2))
        eventually(lambda: not history(client))
        with pytest.raises(CursorExpiredError, match="no longer kept"):
            next(client.watch_events(after=first.cursor))
        assert list(client.watch_events(after=second.cursor, follow=False)) == []


def test_a_cursor_that_is_foreign_or_garbled_is_refused(dummy, client, app):
    foreign = client.publish_event(app, "test.elsewhere").cursor
    with pytest.raises(CursorExpiredError, match="another service's"):
        next(dummy.watch_events(after=foreign))
    with pytest.raises(InvalidArgumentError, match="not a cursor"):
        next(dummy.watch_events(after="17"))


def test_nodes_and_sets_report_each_change_of_state(dummy):
    node_set = dummy.create_node_set(None, 2, command=SLEEP)
    node_set = dummy.wait_node_set(node_set.id, timeout=30)
    eventually(lambda: history(dummy, kinds="node_set_committed"))
    dummy.free_node_set(node_set.id)
    eventually(lambda: history(dummy, kinds="node_set_complete"))
    kinds = {}
    for event in history(dummy):
        assert event.node_set == node_set.id
        kinds.setdefault(event.node_id, []).append(event.kind.removeprefix("node_"))
    assert kinds.pop("") == ["set_pending", "set_committed", "set_complete"]
    for of_a_rank in kinds.values():
        assert [kind for kind in of_a_rank if kind != "starting"] == [
            "pending",
            "submitted",
            "ready",
            "stopping",
            "finished",
        ]
    assert len(kinds) == 2


def test_a_reader_starts_from_now_and_filters_by_app_and_kind(dummy):
    dummy.publish_event(None, "train.checkpoint", message="too early")
    with dummy.watch_events(kinds="train.checkpoint", from_now=True) as stream:
        dummy.publish_event("another", "train.checkpoint")
        dummy.publish_event(None, "train.loss")
        event = dummy.publish_event(None, "train.checkpoint", message="é", data={"step": 7})
        assert next(stream) == event
    assert (event.message, dict(event.data)) == ("é", {"step": "7"})


def test_publishing_is_safe_to_repeat_and_cannot_pose_as_the_service(dummy):
    event = dummy.publish_event(None, "my.kind", request_id="once")
    assert dummy.publish_event(None, "my.kind", request_id="once") == event
    with pytest.raises(WatchbillError, match="used for another event"):
        dummy.publish_event(None, "my.other", request_id="once")
    for kind in ("booting_completed", "Node_Ready", "node_new"):
        with pytest.raises(InvalidArgumentError, match="kept for the service"):
            dummy.publish_event(None, kind)
    with pytest.raises(WatchbillError, match="message and data"):
        dummy.publish_event(None, "my.kind", message="x" * 10**6)
    assert history(dummy) == [event]
