"""What today's service asks of runners, those of 0.1.0 can do."""

from concurrent.futures import ThreadPoolExecutor

from tests.operations.test_set_restarts import Ranks
from tests.runners.test_logs import NUMBERS, following, joined, on_cue
from tests.systems.upgrade.releases import OLD, runner_of
from tests.systems.upgrade.test_in_place import upgrade


def test_a_set_too_large_for_one_transaction_restarts_in_step(replica, tmp_path):
    service = replica(OLD, config='stop_grace = "2m"')
    with service.client() as client, ThreadPoolExecutor() as pool:
        ranks = Ranks(client, "demo", tmp_path, size=130)
        assert runner_of(ranks.nodes[0]) == OLD
        upgrade(service)
        (hold := tmp_path / "hold129").touch()
        restart = pool.submit(client.reconstruct_worker, ranks.nodes[0].id, whole_set=True)
        ranks.until_all_but_one_wait()
        hold.unlink()
        restart.result()
        ranks.assert_restarted_once()


def test_a_log_is_read_to_its_end(replica, tmp_path):
    service = replica(OLD)
    with service.client() as client:
        node = client.request_worker("demo", **on_cue(tmp_path, "seq 100000"))
        upgrade(service)
        with following(client, node) as chunks:
            (tmp_path / "go").touch()
            assert joined(chunks) == NUMBERS
