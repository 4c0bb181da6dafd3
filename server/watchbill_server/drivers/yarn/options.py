"""The settings of a YARN cluster and its queues."""

import getpass
import re
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from watchbill._shared.toml import Memory, Seconds, Table
from watchbill_server.drivers.common import RunnerOptions, Text, if_str, relative_to_config

# Hadoop's own default for yarn.application.classpath. NodeManagers pass these variables on.
_USUAL_CLASSPATH = ":".join(
    f"$HADOOP_{part.upper()}_HOME/share/hadoop/{part}/{jars}"
    for part in ("common", "hdfs", "yarn")
    for jars in ("*", "lib/*")
)
# YARN takes back a container that has been held for ten minutes and not launched.
_LONGEST_GATHERING = 480
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", re.ASCII)


def _url(text: str) -> str:
    text = text.strip()
    parts = urlsplit(text if "://" in text else f"http://{text}")
    if parts.username is not None:
        raise ValueError("leave the name and password out of the address, and set `user`")
    if not text.isprintable() or " " in text:
        raise ValueError(f"{text[:100]!r} is not one address; put commas between several")
    if parts.scheme not in ("http", "https") or not _HOST_AND_PORT.fullmatch(parts.netloc):
        raise ValueError(f"{text[:100]!r} is not a web address; write http://HOST:8088")
    # As it is copied from a browser, or from Hadoop's manual.
    path = re.sub(r"/(ws/v1|cluster|ui2)(/.*)?$", "", parts.path).rstrip("/")
    return f"{parts.scheme}://{parts.netloc}{path}"


def _ca(path: Path, info: ValidationInfo) -> Path:
    path = relative_to_config(path, info)
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ValueError(f"cannot use {path}: {error.strerror}; give a PEM file") from None
    return path


class YarnOptions(Table):
    resource_managers: Annotated[
        list[Annotated[str, AfterValidator(_url)]],
        if_str(lambda text: text.split(",")),
        Field(min_length=1),
    ]
    """The web address of each ResourceManager, active or standing by. Redirects are not
    followed, so name them all."""
    auth: Annotated[Literal["simple", "kerberos"], if_str(lambda t: t.strip().lower())] = "simple"
    """How the service signs in to YARN. `kerberos` needs the extra `yarn-kerberos`."""
    user: Text = ""
    """The user who submits, with `simple` auth. If unset, it is the service's account."""
    ca: Annotated[Path, AfterValidator(_ca)] | None = None
    """A PEM file to trust for `https` addresses. If unset, the system's CAs are trusted."""
    java_home: Text = Field("$JAVA_HOME", repr=False)
    """Where the JDK is on YARN's hosts."""
    classpath: Text = Field(f"$HADOOP_CONF_DIR:{_USUAL_CLASSPATH}", repr=False)
    """What `hadoop classpath` prints on YARN's hosts. The default is Hadoop's usual folders."""
    master_memory: Annotated[Memory, Field(ge=2**29)] = 2**30
    """The memory of an application master's container."""
    master_idle: Annotated[Seconds, Field(ge=1)] = 60
    """How long an application master stays after its last job, even if the service is down. It
    waits at least 60 s for its first job."""
    gather_timeout: Annotated[Seconds, Field(le=_LONGEST_GATHERING)] = 60
    """How long a node set holds some of its containers while it waits for the rest. It then
    gives them back, and asks again after a random pause. At most 8 minutes."""
    poll_interval: Seconds = 2
    """The time between status queries: one to the ResourceManager, and one to each application
    master."""
    call_timeout: Seconds = 30
    """How long a call to YARN may take, before its outcome counts as unknown."""
    settle_time: Seconds = 60
    """How long the service looks for a job whose submit had no clear answer, before it submits
    another."""

    @model_validator(mode="after")
    def _check(self) -> "YarnOptions":
        is_kerberos = self.auth == "kerberos"
        if is_kerberos and self.user:
            raise ValueError("with Kerberos the user is the ticket's; remove `user`")
        if is_kerberos and not find_spec("gssapi"):
            raise ValueError(
                "Kerberos needs gssapi; install watchbill with the extra [yarn-kerberos]"
            )
        return self

    def user_name(self) -> str:
        return self.user or getpass.getuser()


class YarnQueueOptions(RunnerOptions):
    partition: Text = ""
    """YARN's queue. If unset, it is this queue's name."""
    default_memory: Memory = 2**30
    """The memory for requests that name none."""
