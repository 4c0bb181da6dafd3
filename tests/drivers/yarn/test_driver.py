"""The YARN driver's settings, and its answer to faults. tests/systems/yarn has a real Hadoop."""

import subprocess

import pytest

from tests.drivers.batch import TAG, driver_from, job
from tests.drivers.test_manual import DOCS, examples
from tests.drivers.yarn.resource_manager import HANG_UP, SAY_NOTHING, ResourceManager
from watchbill_server.config import load_config
from watchbill_server.drivers import DriverError, Handle, JobState, RefusedError, Site
from watchbill_server.drivers.yarn import observations, parse
from watchbill_server.drivers.yarn.options import YarnOptions, YarnQueueOptions

HANDLE = Handle(TAG, "application_1_0001.7")


@pytest.fixture
def managers():
    both = [ResourceManager(), ResourceManager()]
    yield both
    for one in both:
        one.close()


@pytest.fixture
def manager(managers):
    return managers[0]


@pytest.fixture
def make_driver(tmp_path):
    def make(*managers, cluster=""):
        urls = [one.url for one in managers]
        return driver_from(tmp_path, "yarn", cluster=f"resource_managers = {urls}\n{cluster}")

    return make


def test_the_manuals_configs_give_scripts_that_bash_can_read(tmp_path):
    (tmp_path / "config.toml").write_text("".join(examples("backends/yarn.md", "toml")))
    config = load_config(tmp_path / "config.toml").clusters["hadoop"]
    driver = config.driver(Site("hadoop", "wb-", tmp_path, config.options, config.queues))
    for queue in config.queues:
        script = driver.render(job(queue, size=8, per_host=4, walltime=60)).script
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)


async def test_only_this_users_masters_can_be_foreign_jobs(manager, make_driver):
    tag = "wb-elsewhere2-25bf8e"
    for name, user, kind in [
        ("application_1_0001", "ada", "watchbill"),
        ("application_1_0002", "bob", "watchbill"),
        ("application_1_0003", "ada", "SPARK"),
    ]:
        manager.applications[name] = {
            "id": name,
            "state": "RUNNING",
            "applicationTags": tag,
            "user": user,
            "applicationType": kind,
        }
    driver = make_driver(manager, cluster="user = 'ada'")
    assert await driver.foreign_jobs() == [Handle(tag, "application_1_0001")]
    assert not driver.missing_prerequisite()


def test_the_manual_has_every_setting():
    page = (DOCS / "reference/config.md").read_text().split("### `yarn`")[1].split("\n#")[0]
    keys = [*YarnOptions.model_fields, *YarnQueueOptions.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    "typed",
    [
        '"a:8088, b:8088"',
        '["http://a:8088/", " HTTP://b:8088/cluster"]',
        '["http://a:8088/ws/v1/cluster", "http://b:8088/cluster/apps/RUNNING"]',
    ],
)
def test_addresses_are_taken_as_people_type_them(tmp_path, typed):
    driver = driver_from(tmp_path, "yarn", cluster=f"resource_managers = {typed}")
    assert driver.site.options.resource_managers == ["http://a:8088", "http://b:8088"]


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ("", "resource_managers"),
        ('resource_managers = "hdfs://a:8020"', "write http://HOST:8088"),
        ('resource_managers = "a:8088 b:8088"', "put commas between"),
        ('resource_managers = "a:port"', "write http://HOST:8088"),
        ('resource_managers = "http://me:secret@a"', "set `user`"),
        ('resource_managers = "a"\nauth = "kerberos"\nuser = "me"', "remove `user`"),
        ('resource_managers = "a"\nca = "/nowhere.pem"', "give a PEM file"),
    ],
)
def test_a_wrong_setting_is_told_its_cure(tmp_path, cluster, words):
    with pytest.raises(ValueError, match=words) as error:
        driver_from(tmp_path, "yarn", cluster=cluster)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("nothing", [None, {}, {"app": [], "node": []}])
async def test_each_way_of_saying_none_is_understood(manager, make_driver, nothing):
    manager.faults["GET apps"] = 200, {"apps": nothing}
    assert await make_driver(manager).observe([]) == []
    assert parse.hosts({"nodes": nothing}, ("main",)) == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (HANG_UP, "cannot be reached"),
        (SAY_NOTHING, "no answer in 1 s"),
        ((200, '{"apps": {"app": [{"id": "applic'), "not a ResourceManager's"),
        ((200, '{"apps": null}', {"Content-Length": 99}), "cannot be reached"),
        ((200, "<html>Please log in</html>"), "not a ResourceManager's"),
        ((200, {}), "not a ResourceManager's"),
        ((307, ""), "stands by"),
        ((200, "This is standby RM.", {"Refresh": "3; url=/"}), "stands by"),
        ((429, "", {"Retry-After": 1}), "429"),
        ((500, ""), "500"),
        ((404, "<html>Not here</html>"), "has the web address"),
        ((401, "", {"WWW-Authenticate": "Negotiate"}), "wants Kerberos"),
    ],
)
async def test_a_failed_query_is_never_an_ended_job(manager, make_driver, fault, words):
    driver = make_driver(manager, cluster=f"call_timeout = {1 if fault == SAY_NOTHING else 60}")
    for call in ("GET apps", "GET apps/application_1_0001"):
        manager.faults = {call: fault}
        with pytest.raises(DriverError, match=words):
            await driver.observe([HANDLE])


async def test_an_application_that_a_list_leaves_out_is_asked_about(manager, make_driver):
    driver = make_driver(manager)
    handle = await driver.submit(job())
    manager.faults["GET apps"] = 200, {"apps": None}
    assert [one.state for one in await driver.observe([handle])] == [JobState.QUEUED]
    manager.applications[handle.job_id]["state"] = "HIBERNATING"
    (seen,) = await driver.observe([handle])
    assert (seen.state, seen.scheduler_reason) == (JobState.UNKNOWN, "HIBERNATING")
    manager.applications.clear()
    assert [one.state for one in await driver.observe([handle])] == [JobState.ENDED]


async def test_a_master_that_does_not_answer_ends_no_job(managers, make_driver):
    manager, not_a_master = managers
    driver = make_driver(manager)
    name = (await driver.submit(job())).job_id
    address = not_a_master.url.removeprefix("http://")
    manager.applications[name].update(state="RUNNING", amRPCAddress=address)
    (seen,) = await make_driver(manager).observe([Handle(TAG, f"{name}.1")])
    assert seen.state is JobState.UNKNOWN and "cannot be reached" in seen.scheduler_reason
    assert not not_a_master.calls


async def test_a_master_that_exits_just_before_a_call_has_ended(manager, make_driver, monkeypatch):
    driver = make_driver(manager)
    name = (await driver.submit(job())).job_id
    driver, handle = make_driver(manager), Handle(TAG, f"{name}.1")

    async def exit_instead(*_):
        manager.applications[name].update(state="FINISHED")
        raise DriverError("it cannot be reached")

    monkeypatch.setattr(driver._masters, "call", exit_instead)
    manager.applications[name].update(state="RUNNING")
    assert [one.state for one in await driver.observe([handle])] == [JobState.ENDED]
    manager.applications[name].update(state="RUNNING")
    await driver.cancel(handle)
    assert manager.applications[name]["state"] == "FINISHED"


async def test_the_active_manager_is_found_and_then_asked_first(managers, make_driver):
    standby, active = managers
    standby.faults["*"] = 307, "", {"Location": f"{active.url}/ws/v1/cluster/apps"}
    await make_driver(standby, active).submit(job())
    assert standby.calls == ["GET apps"] and len(active.applications) == 1
    active.calls.clear()
    with pytest.raises(DriverError, match=f"stands by for {active.url}"):
        await make_driver(standby).submit(job())
    assert not active.calls


async def test_a_master_whose_submit_got_no_answer_is_found_and_used(manager, make_driver):
    manager.faults["POST apps"] = HANG_UP
    with pytest.raises(DriverError) as error:
        await make_driver(manager).submit(job())
    assert not isinstance(error.value, RefusedError)
    handle = await make_driver(manager).submit(job())
    assert list(manager.applications) == [handle.job_id]


async def test_only_a_waiting_master_that_is_ours_and_unwanted_is_killed(manager, make_driver):
    handle = await make_driver(manager).submit(job())
    ours = manager.applications[handle.job_id]
    copy = manager.applications["application_1_9999"] = {**ours, "id": "application_1_9999"}
    await make_driver(manager).observe([handle])
    assert ours["state"] == "ACCEPTED"
    await make_driver(manager).observe([])
    assert (ours["state"], copy["state"]) == ("KILLED", "ACCEPTED")


@pytest.mark.parametrize(
    ("status", "reason", "exit_code"),
    [(-100, "host_failed", None), (-102, "preempted", None), (-1000, "", None), (3, "", 3)],
)
def test_a_containers_exit_status_gives_the_reason(status, reason, exit_code):
    fields = {"number": 7, "tag": TAG, "state": "ENDED", "exitStatus": status, "diagnostics": ""}
    (seen,) = observations.of_listing("application_1_0001", [fields], {7: HANDLE})
    assert (seen.handle, seen.reason, seen.exit_code) == (HANDLE, reason, exit_code)
