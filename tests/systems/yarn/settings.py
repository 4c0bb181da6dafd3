"""The configuration files of the tests' Hadoop."""

from xml.sax.saxutils import escape

from tests.systems.batch.machines import LOGIN, USER

_MANAGER_ADDRESSES = ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")
_LOGGING = """\
log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c{1}: %m%n
"""
# The masters' quota, and the smallest and largest container, are Hadoop's defaults.
_QUEUES = {
    "root.queues": "main,modest,small,closed",
    "root.acl_submit_applications": USER,
    "root.acl_administer_queue": USER,
    "root.main.capacity": 90,
    "root.main.user-limit-factor": 2,
    "root.small.capacity": 5,
    "root.small.maximum-capacity": 10,
    "root.small.user-limit-factor": 10,
    "root.modest.capacity": 4,
    "root.modest.user-limit-factor": 10,
    "root.modest.maximum-allocation-mb": 2048,
    "root.closed.capacity": 1,
    "root.closed.state": "STOPPED",
    "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
}
COMMON = {
    # Each host knows the login host by the address of its own link.
    "yarn.resourcemanager.bind-host": "0.0.0.0",
    "yarn.acl.enable": "true",
    "yarn.admin.acl": USER,
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
    "yarn.resourcemanager.connect.retry-interval.ms": 500,
    "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 1000,
    "yarn.client.failover-sleep-base-ms": 200,
    "yarn.client.failover-sleep-max-ms": 500,
    # Or else it leaves the limits on memory to cgroups, which it does not have.
    "yarn.nodemanager.resource.memory.enforced": "false",
    "yarn.nodemanager.container-monitor.interval-ms": 1000,
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.nodemanager.resource.cpu-vcores": 16,
    "yarn.nodemanager.resource-type.yarn.io/gpu": 1,
    "yarn.resource-types": "yarn.io/gpu",
}


def web_address(port, manager):
    return f"http://{LOGIN}:{port + 10 * manager + _MANAGER_ADDRESSES.index('webapp.')}"


def of_managers(folder, port, count):
    """Two share their state through a folder, and fail over by hand, so ZooKeeper is spared."""
    settings = {}
    for number in range(count):
        suffix = f".rm{number}" if count > 1 else ""
        for offset, kind in enumerate(_MANAGER_ADDRESSES):
            settings[f"{kind}address{suffix}"] = f"{LOGIN}:{port + 10 * number + offset}"
    if count > 1:
        settings |= {
            "ha.enabled": "true",
            "ha.rm-ids": ",".join(f"rm{number}" for number in range(count)),
            "ha.automatic-failover.enabled": "false",
            "cluster-id": "tests",
            "recovery.enabled": "true",
            "fs.state-store.uri": f"file://{folder}/state",
        }
    return {f"yarn.resourcemanager.{key}": value for key, value in settings.items()}


def of_node_manager(home, host, port):
    return {
        "yarn.nodemanager.hostname": host,
        "yarn.nodemanager.address": f"{host}:{port}",
        "yarn.nodemanager.localizer.address": f"{host}:{port + 1}",
        "yarn.nodemanager.webapp.address": f"{host}:{port + 2}",
        "yarn.nodemanager.local-dirs": home / "local",
        "yarn.nodemanager.log-dirs": home / "logs",
    }


def write(folder, settings):
    folder.mkdir(exist_ok=True)
    for file in ("core-site.xml", "yarn-site.xml", "resource-types.xml", "node-resources.xml"):
        _write_xml(folder / file, settings)
    queues = {f"yarn.scheduler.capacity.{key}": value for key, value in _QUEUES.items()}
    _write_xml(folder / "capacity-scheduler.xml", queues)
    (folder / "log4j.properties").write_text(_LOGGING)


def _write_xml(path, settings):
    properties = (
        f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{''.join(properties)}</configuration>\n")
