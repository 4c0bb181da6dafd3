"""Bad versions and an outage, with real traffic to servers in Slurm's jobs."""

from tests import bad_days
from tests.services import patched
from tests.systems.batch.user import LISTEN, config_for


def test_a_version_that_answers_500_undoes_itself(user):
    bad_days.version_that_answers_500(user.client, user.app)


def test_a_version_that_crashes_undoes_itself(user):
    bad_days.version_that_crashes(user.client, user.app, after=8)


def test_an_app_comes_back_after_its_database(own_service, scheduler, tmp_path):
    env = patched(tmp_path, bad_days.SHORT_TIMERS)
    with own_service(config=config_for(scheduler), args=LISTEN, env=env).client() as client:
        bad_days.database_outage(client, "shop", tmp_path)
        client.down("shop")
