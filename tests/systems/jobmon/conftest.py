import pytest

from tests.systems.jobmon.workflows import jobmon_server

QUEUES = ["hpc:main", "lab:default", "local:small", "local:brief", "local:serial", "local:smal"]


@pytest.fixture(scope="session")
def jobmon(site, tmp_path_factory):
    with jobmon_server(site, tmp_path_factory.mktemp("jobmon"), QUEUES) as jobmon:
        yield jobmon
