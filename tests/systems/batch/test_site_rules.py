"""One site with several awkward ways at once."""

import json
import os

from tests.systems.batch.pbs_family import PbsFamily
from tests.systems.batch.user import LISTEN, User, config_for, until

FOLDER = "100%j $USER\\n, a:b\n'é\""
SETTINGS = {
    "slurm": """
        partition = "main,urgent"
        extra_directives = ["-c 2", "--comment='project=a|b c'"]
        directives.hosts = "--nodes={hosts}"
    """,
    "gridengine": """
        partition = "main@node1,main@node2"
        extra_directives = ["-pe smp 2"]
    """,
    "pbs": 'extra_directives = ["-l select=1:ncpus=2"]',
    "torque": 'extra_directives = ["-l nodes=1:ppn=2"]',
}
CPUS = "$SLURM_CPUS_PER_TASK$NSLOTS$NCPUS$PBS_NUM_PPN"
SAYS = f'echo "{CPUS} $PYTHONPATH $PYTHONHOME $PATH"; exec /bin/sleep 600'


def test_jobs_run_at_a_site_as_it_is(scheduler, wrappers, own_service, tmp_path):
    (tmp_path / "old" / "google").mkdir(parents=True)
    (tmp_path / "old" / "google" / "__init__.py").write_text("raise ImportError('too old')")
    (tmp_path / "profile").write_text(
        f"grep -q x /dev/null\nexport PYTHONPATH={tmp_path}/old PYTHONHOME=/none PATH=/nowhere\n"
    )
    config = config_for(
        scheduler,
        cluster=f"folder = {json.dumps(str(tmp_path / FOLDER))}",
        main=f'setup = "source {tmp_path}/profile"\n{SETTINGS[scheduler.driver]}',
    )
    # The site reads the script's file, and its answer is lost.
    submit = scheduler.submit_command
    wrappers.inject(submit, '[ -z "$(cat)" ] && [ -f "${@: -1}" ] && $real "$@" >/dev/null; exit 1')
    env = {"PATH": f"{wrappers.folder}:{os.environ['PATH']}"}
    service = own_service(config=config, args=LISTEN, env=env)
    with service.client() as client:
        user = User(service, client, scheduler, "demo")
        later = "--begin=now+1hour" if scheduler.driver == "slurm" else "-a 206701010000"
        (node,) = user.ask(directives=[later])
        waiting = until(lambda: user.now(node).job_id)
        assert scheduler.jobs()[waiting].startswith("demo.wb-")
        wrappers.heal()

        command, variables = ["/bin/sh", "-c", SAYS], f"{tmp_path}/old /none /nowhere\n"
        one = user.request(command, cpu=4, directives=[f"-o {tmp_path}/out"])
        assert until(lambda: user.log(one)) == f"4 {variables}"
        if isinstance(scheduler, PbsFamily):  # The file appears when the job ends.
            client.release_worker("demo", one.id)
            until((tmp_path / "out").exists)
        until(lambda: "watchbill logs demo" in (tmp_path / "out").read_text())
        if scheduler.driver == "slurm":
            assert "Comment=project=a|b c" in scheduler.all_that_is_shown(one.job_id)
            assert len(user.start_set(2, command).nodes) == 2
        for rank in user.start_set(2, command, per_host=1).nodes:
            assert until(lambda rank=rank: user.log(rank)).endswith(variables)
        client.delete_app("demo")
        until(lambda: not scheduler.jobs())
