"""Builds the scripts and request bodies that start a master or a job. Nothing here does I/O."""

import base64
import math
import shlex
from collections.abc import Mapping
from typing import Any

from watchbill_server.drivers import Job, RefusedError
from watchbill_server.drivers.common import preferred_hosts, setup_lines
from watchbill_server.drivers.yarn.options import YarnOptions, YarnQueueOptions

TYPE = "watchbill"
OUT_OF_TIME = 124
"""The exit status of `timeout`."""

# YARN puts commands and variables into a shell script unquoted, so a script travels as base64.
_COMMAND = (
    "printenv WATCHBILL_YARN_SCRIPT | base64 -d >start.sh && "
    "exec /bin/bash start.sh 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"
)
_TICKET_MARK = "watchbill-ticket:"
_LONGEST_SCRIPT = 90_000
"""As base64 it must fit in one variable, which Linux limits to 128 KiB."""
_FORGET_FAILURES_AFTER_MS = 600_000
_SMALL_JVM = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"
# By default YARN also limits virtual memory, of which a JVM reserves gigabytes unasked.
_SMALL_JVM += " -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m"
_LOGGING = """\
log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c{1}: %m%n
"""


def master_script(options: YarnOptions, sources: Mapping[str, str]) -> str:
    heap = f"-Xmx{_megabytes(options.master_memory) * 2 // 5}m"
    compiler_flags = " ".join(f"-J{flag}" for flag in (heap, *_SMALL_JVM.split()))
    files = {**sources, "log4j.properties": _LOGGING}
    lines = [
        "set -e",
        "unset WATCHBILL_YARN_SCRIPT",
        "export MALLOC_ARENA_MAX=2",
        f'export JAVA_HOME="{options.java_home}" CLASSPATH=".:{options.classpath}"',
        *(f"cat >{name} <<'END_OF_FILE'\n{text}END_OF_FILE" for name, text in files.items()),
        f'"$JAVA_HOME/bin/javac" {compiler_flags} -proc:none -nowarn -Xmaxerrs 3 *.java || {{',
        "  echo 'watchbill: the master did not compile. It needs a JDK and the jars of Hadoop 3.1"
        " or newer: check java_home and classpath in the settings of the cluster.' >&2",
        "  exit 1",
        "}",
        f'exec "$JAVA_HOME/bin/java" {heap} {_SMALL_JVM} Master {options.master_idle * 1000:.0f}',
    ]
    return "\n".join(lines) + "\n"


def application(
    application_id: str,
    name: str,
    queue: str,
    tags: list[str],
    script: str,
    secrets: Mapping[str, bytes],
    memory_bytes: int,
) -> dict[str, Any]:
    """The body that submits a master."""
    credentials = {f"watchbill.{key}": _base64(value) for key, value in secrets.items()}
    return {
        "application-id": application_id,
        "application-name": name,
        "application-type": TYPE,
        "application-tags": {"tag": tags},
        "queue": queue,
        "resource": {"memory": _megabytes(memory_bytes), "vCores": 1},
        "keep-containers-across-application-attempts": True,
        "attempt-failures-validity-interval": _FORGET_FAILURES_AFTER_MS,
        "max-app-attempts": 0,  # The site's own number.
        "am-container-spec": {
            "commands": {"command": _COMMAND},
            "environment": _entries(_environment(script)),
            "credentials": {"secrets": _entries(credentials)},
        },
    }


def job_script(job: Job, queue: YarnQueueOptions) -> str:
    job.refuse("image", "account", "qos", "preemptible", "resources", driver="yarn")
    runner, deadline = [*queue.runner(), job.tag], []
    if seconds := math.ceil(job.walltime or 0):
        runner = ["timeout", "--foreground", str(seconds), *runner]
        deadline = [f"export WATCHBILL_DEADLINE=$(($(date +%s) + {seconds}))"]
    lines = [
        "#!/bin/bash",
        "unset WATCHBILL_YARN_SCRIPT",
        "container=$PWD",
        "export WATCHBILL_YARN_JOB_ID=$WATCHBILL_YARN_APPLICATION.$WATCHBILL_YARN_NUMBER",
        f"(umask 077; LC_ALL=C grep -ao '{_TICKET_MARK}[^;]*' \"$HADOOP_TOKEN_FILE_LOCATION\" |",
        "  cut -d: -f2 >ticket)",
        *setup_lines(queue),
        *deadline,
        f"exec {shlex.join(runner)} \\",
        '  --job-id "$WATCHBILL_YARN_JOB_ID" \\',
        '  --rank "$WATCHBILL_YARN_RANK" --ranks "$WATCHBILL_YARN_RANKS" \\',
        '  --ticket-file "$container/ticket" --scratch "$container"',
    ]
    script = "\n".join(lines) + "\n"
    if len(script.encode()) > _LONGEST_SCRIPT:
        raise RefusedError(
            f"setup: the script of the queue {job.queue} is over the limit of {_LONGEST_SCRIPT} "
            "bytes. Put the lines in a file on the hosts, and source that."
        )
    return script


def needs(job: Job, queue: YarnQueueOptions) -> dict[str, Any]:
    """The fields of Order.java that say what containers a job needs."""
    return {
        "ranks": job.size,
        "ranksPerContainer": min(job.per_host or 1, job.size),
        "onDistinctHosts": bool(job.per_host),
        "memoryMb": _megabytes(job.memory_bytes or queue.default_memory),
        "vcores": math.ceil(job.cpu),
        "gpus": job.gpus,
        "preferredHosts": preferred_hosts(job),
    }


def order(
    job: Job, queue: YarnQueueOptions, options: YarnOptions, application_id: str
) -> dict[str, Any]:
    environment = _environment(job_script(job, queue))
    return {
        **needs(job, queue),
        "tag": job.tag,
        "gatherMillis": round(options.gather_timeout * 1000),
        "command": _COMMAND,
        "environment": {**environment, "WATCHBILL_YARN_APPLICATION": application_id},
        "secret": f"{_TICKET_MARK}{job.ticket};",
    }


def _environment(script: str) -> dict[str, str]:
    return {"WATCHBILL_YARN_SCRIPT": _base64(script.encode())}


def _entries(mapping: Mapping[str, str]) -> dict[str, Any]:
    return {"entry": [{"key": key, "value": value} for key, value in mapping.items()]}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _megabytes(count: int) -> int:
    return math.ceil(count / 2**20)
