from tests.systems.batch.pbs_family_tests import PbsFamilyTests


class TestTorque(PbsFamilyTests):
    dask_options = (
        {"queue": "main", "account": "physics", "resource_spec": "nodes=1:ppn=2,mem=2gb"},
        {"resource_spec": "nodes=1:ppn=4:gpus=1:fast,pmem=1gb", "job_extra_directives": ["-p 5"]},
    )
