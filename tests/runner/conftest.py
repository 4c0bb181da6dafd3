import pytest

from tests.runner.scripted import ScriptedService, start_runner


@pytest.fixture
def scripted():
    service = ScriptedService()
    yield service
    service.stop()


@pytest.fixture
def run_runner(tmp_path):
    runners = []

    def run(ticket, *arguments, **options):
        runners.append(start_runner(ticket, "--scratch", tmp_path, *arguments, **options))
        return runners[-1]

    yield run
    for runner in runners:
        runner.kill()
        runner.wait()
        # The shim holds this pipe open until it has cleared up.
        with runner.stderr:
            runner.stderr.read()
