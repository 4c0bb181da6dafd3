"""What the command line shows of nodes that are queued again."""

import json

from tests.support import eventually


def test_a_finished_rank_is_followed_into_its_sets_next_attempt(client, app, cli, tmp_path):
    script = (
        "echo $WATCHBILL_ATTEMPT; [ $WATCHBILL_RANK$WATCHBILL_ATTEMPT = 11 ] || exit 0; "
        f"until [ -e {tmp_path}/fail ]; do sleep 0.1; done; exit 5"
    )
    made = client.create_node_set(app, 2, command=["sh", "-c", script], restart_on="failed")
    first = made.nodes[0].id
    eventually(lambda: client.get_node(first).state == "finished")
    log, waiting = cli.start("logs", "-f", first), cli.start("wait", "--json", first)
    eventually(lambda: log.out and (waiting.err or waiting.out))
    (tmp_path / "fail").touch()
    assert (log.ends(), log.out) == (0, "1\n2\n")
    assert (waiting.ends(), json.loads(waiting.out)["incarnation"]) == (0, 2)


def test_describe_shows_no_restarts_and_a_log_that_every_node_would_share(client, app, cli):
    asked = {"restart_on": "failed", "max_restarts": 0, "log": "/dev/null/{node_id}"}
    (node,) = client.request_workers(app, 1, command=["true"], **asked).nodes
    shown = " ".join(cli("describe", node.id).stdout.split())
    assert "log: /dev/null/{node_id} restart on: failed max restarts: 0" in shown
    assert "log: {node_id} in the path stays as typed. Write {wb:node_id}" in shown
