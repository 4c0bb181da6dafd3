from tests.systems.batch.pbs_family_tests import PbsFamilyTests
from tests.systems.batch.user import until


class TestPbs(PbsFamilyTests):
    dask_options = (
        {"queue": "main", "account": "physics", "walltime": "600"},
        {"resource_spec": "select=1:ncpus=4:mem=3GB:ngpus=1:fast=true,place=excl"},
        {"job_directives_skip": ["select"], "job_extra_directives": ["-l ncpus=3,mem=2GB", "-p 5"]},
    )


def test_a_job_that_can_never_run_says_so(user):
    (node,) = user.ask(gpus=1, gpu_type="nonesuch")
    until(lambda: "gpu_type" in user.now(node).scheduler_reason)
