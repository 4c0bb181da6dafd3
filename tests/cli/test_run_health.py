import signal

from tests.cli.test_run import states
from tests.support import eventually, fetch
from tests.traffic import SERVER


def test_run_unlists_lists_again_and_drains(cli, client, app, tmp_path):
    flags = ["--health", "exec:test ! -e sick,every=0.1s", "--drain", "1h", "--label", "a=1"]
    run = cli.start("run", app, *flags, "--", *SERVER)
    eventually(lambda: states(client, app) == ["ready"])
    (tmp_path / "sick").touch()
    eventually(lambda: states(client, app) == ["starting"])
    (tmp_path / "sick").unlink()
    eventually(lambda: states(client, app) == ["ready"])
    run.terminate()
    run.says("draining for 3600 s")
    eventually(lambda: states(client, app) == ["draining"])
    [member] = client.list_members(app).members
    assert (member.labels, fetch(member.address)) == ({"a": "1"}, "v1")
    run.terminate()
    assert run.ends() == 128 + signal.SIGTERM
