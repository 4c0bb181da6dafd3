"""A caller's variables in a real job."""

from tests.systems.batch.user import LISTEN, User, config_for


def test_a_job_has_the_callers_variables_and_its_own(scheduler, own_service, monkeypatch):
    config = config_for(scheduler, main='setup = "export FROM_QUEUE=queue"')
    service = own_service(config=config, args=LISTEN, env={"FROM_SERVICE": "service"})
    for name in ("FROM_CALLER", "SLURM_JOB_ID", "JOB_ID", "SGE_TASK_ID", "PBS_JOBID"):
        monkeypatch.setenv(name, "caller")
    says = 'echo "$FROM_CALLER $FROM_QUEUE ${FROM_SERVICE-none} $SLURM_JOB_ID$JOB_ID$PBS_JOBID"'
    with service.client() as client:
        user = User(service, client, scheduler, "demo")
        output = user.output_of(["sh", "-c", says], export_env=True, walltime="0-00:05")
        assert output == f"caller queue none {user.nodes()[0].job_id}\n"
        user.until_nothing_is_left()
