"""Logs that compute hosts write to the shared folder."""

from tests.systems.batch.user import until

NUMBERS = "".join(f"{number}\n" for number in range(1, 1_000_001))


def test_a_log_is_whole_and_runs_on_in_the_next_job(user, tmp_path):
    (node,) = user.ask(1, ["seq", "1000000"], cwd=tmp_path, log="logs/{wb:node_id}.log")
    first = user.until(node, state="finished")
    assert user.log(node) == NUMBERS
    until(lambda: not user.jobs())
    user.client.reconstruct_worker(user.app, node.id)
    assert user.until(node, state="finished", incarnation=2).job_id != first.job_id
    assert user.log(node) == (tmp_path / f"logs/{node.id}.log").read_text() == NUMBERS * 2


def test_each_rank_has_a_whole_log_while_it_runs(user):
    made = user.start_set(2, ["sh", "-c", "echo {wb:rank}; seq 1000000; exec sleep 600"])
    for node in made.nodes:
        until(lambda node=node: user.log(node) == f"{node.rank}\n{NUMBERS}")
        chunks = user.client.stream_logs(user.app, node.id, tail=2)
        assert b"".join(chunk.data for chunk in chunks) == b"999999\n1000000\n"
