"""Updates on a real service."""

import pytest

from tests import bad_days
from tests.access.world import stored
from tests.controllers.apps.support import bring_up, ids
from tests.services import patched
from tests.support import SLEEP
from watchbill import FailedPreconditionError, InvalidArgumentError, NotFoundError

AT_ONCE = {"min_healthy": 0}


def test_a_version_that_answers_500_undoes_itself(client, app):
    bad_days.version_that_answers_500(client, app)


@pytest.mark.slow
def test_a_version_that_crashes_undoes_itself(client, app):
    bad_days.version_that_crashes(client, app, after=3)


@pytest.mark.slow
def test_an_app_comes_back_after_its_database(own_service, tmp_path):
    with own_service(env=patched(tmp_path, bad_days.SHORT_TIMERS)).client() as client:
        bad_days.database_outage(client, "shop", tmp_path)
        client.down("shop")


def test_a_writer_may_require_a_revision(dummy):
    workers = {"default": {"command": SLEEP}}
    first = dummy.apply_app(workers=workers, if_revision=0).app.revision
    second = dummy.scale_app(None, 1, if_revision=first).revision
    for write in (
        lambda: dummy.apply_app(workers=workers, if_revision=first),
        lambda: dummy.scale_app(None, 2, if_revision=first),
        lambda: dummy.restart_app(if_revision=first),
        lambda: dummy.rollback_app(version=1, if_revision=first),
        lambda: dummy.delete_app(dummy.app, if_revision=first),
        lambda: dummy.scale(None, 2, if_revision=first),
        lambda: dummy.restart(if_revision=first),
        lambda: dummy.rollback(version=1, if_revision=first),
        lambda: dummy.down(dummy.app, if_revision=first),
    ):
        with pytest.raises(FailedPreconditionError, match=f"is at revision {second}, not {first}"):
            write()


def test_the_largest_apps_have_a_history_and_down_deletes_their_secrets(dummy, dummy_service):
    def large(secret):
        return {f"t{n}": {"command": SLEEP, "env": {"KEY": secret * 10_000}} for n in range(10)}

    with pytest.raises(NotFoundError, match="never up"):
        dummy.rollback()
    for secret in ("hunter-one", "hunter-two"):
        dummy.apply_app(workers=large(secret))
    assert dummy.rollback(timeout=30).workers["t0"].env["KEY"].startswith("hunter-one")
    assert "hunter" not in repr(dummy.get_app_history())
    dummy.down(dummy.app)
    assert not [key for key, value in stored(dummy_service).items() if b"hunter-" in value]


def test_a_restart_can_be_of_one_template(dummy):
    before = bring_up(dummy, supervisor={"command": SLEEP}, count=1, update=AT_ONCE)
    dummy.restart(template="default", timeout=30)
    assert [n.role for n in dummy.list_nodes() if n.id in ids(before)] == ["supervisor"]


@pytest.mark.parametrize(
    ("update", "said"),
    [
        (True, "give a table"),
        ({"dedline": "1m"}, "did you mean 'deadline'"),
        ({"at_a_time": 0}, "at_a_time: 0 will not do"),
        ({"revert": "no"}, "revert: 'no' will not do"),
        ({"min_healthy": "2m", "deadline": "1m"}, "raise the deadline"),
    ],
)
def test_a_bad_policy_is_refused(client, update, said):
    with pytest.raises(InvalidArgumentError, match=said):
        client.apply_app("never", workers={"default": {"command": SLEEP, "update": update}})
