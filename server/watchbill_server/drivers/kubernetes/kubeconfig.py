"""Finds the API's address and the service's credential, as kubectl does."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config import models

from watchbill._shared.values import suggest
from watchbill_server.drivers import RefusedError
from watchbill_server.drivers.kubernetes.templates import read_yaml

_T = TypeVar("_T", bound=msgspec.Struct)

_FILES = ("certificate-authority", "client-certificate", "client-key")
_EXCLUSIVE = [
    *((key, f"{key}-data") for key in _FILES),
    ("insecure-skip-tls-verify", "certificate-authority"),
    ("insecure-skip-tls-verify", "certificate-authority-data"),
]
_NEEDS = {
    "as-groups": ("as",),
    "as-uid": ("as",),
    "as-user-extra": ("as",),
    "client-certificate": ("client-key", "client-key-data"),
    "client-certificate-data": ("client-key", "client-key-data"),
    "username": ("password",),
}
# kubectl passes over a key that it does not know. These may be a later kubectl's, or misspelt.
_OF_IDENTITY_OR_TRUST = re.compile(r"as[-_]|auth|cert|client|insecure|proxy|tls|token", re.I)


class Cluster(models.Cluster):
    tls_server_name: str | None = msgspec.field(name="tls-server-name", default=None)
    proxy_url: str | None = msgspec.field(name="proxy-url", default=None)
    extensions: list[dict[str, Any]] | None = None


class Exec(models.UserExec):
    interactiveMode: str | None = None
    provideClusterInfo: bool | None = None


class User(models.User):
    exec: Exec | None = None
    as_user: str | None = msgspec.field(name="as", default=None)
    as_uid: str | None = msgspec.field(name="as-uid", default=None)
    as_groups: list[str] = msgspec.field(name="as-groups", default_factory=list)
    as_extra: dict[str, list[str]] = msgspec.field(name="as-user-extra", default_factory=dict)


@dataclass(frozen=True, repr=False)
class Access:
    """One kubeconfig context, with its cluster and user. Its paths are absolute."""

    context: str
    """Empty for a pod's service account."""
    namespace: str
    cluster: Cluster
    user: User
    files: tuple[bytes, ...]
    """What its certificates' files hold, so that a renewed one counts as a change."""


def load(path: Path | None, context: str) -> Access:
    """Loads a context. A file named in the settings or KUBECONFIG is never skipped for another."""
    listed = [Path(one) for one in os.environ.get("KUBECONFIG", "").split(os.pathsep) if one]
    paths = [path] if path else [one for one in listed if one.exists()] or listed
    try:
        if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _of_service_account()
        return _choose(_Merged(paths or [Path.home() / ".kube/config"]), context)
    except (ConfigError, ValueError, msgspec.ValidationError) as error:
        raise RefusedError(f"kubeconfig: {error}") from None
    except OSError as error:
        raise RefusedError(
            f"kubeconfig: cannot read {error.filename}: {error.strerror}; check the path"
        ) from None


class _Merged:
    """Merges kubeconfig files. Of several that define a name, the first wins."""

    def __init__(self, paths: list[Path]) -> None:
        self.current_context = ""
        self.entries: dict[tuple[str, str], tuple[Path, dict[str, Any]]] = {}
        for path in paths:
            content = read_yaml(path) or {}
            try:
                self.current_context = self.current_context or content.get("current-context") or ""
                for kind in ("cluster", "context", "user"):
                    for one in content.get(f"{kind}s") or []:
                        keys = {key: value for key, value in (one.get(kind) or {}).items() if value}
                        self.entries.setdefault((kind, one["name"]), (path, keys))
            except (AttributeError, KeyError, TypeError):
                raise ValueError(f"{path} is not a kubeconfig; check the path") from None

    def get(self, kind: str, name: str, model: type[_T]) -> _T:
        if (kind, name) not in self.entries:
            known = [str(other) for of_kind, other in self.entries if of_kind == kind]
            raise ValueError(f"there is no {kind} {name!r}; for `{kind}`, {suggest(name, known)}")
        path, keys = self.entries[kind, name]
        try:
            _check(keys, model)
            return _with_absolute_paths(msgspec.convert(keys, model), path.absolute().parent)
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"the {kind} {name!r} in {path}: {error}") from None


def _choose(merged: _Merged, name: str) -> Access:
    name = name or str(merged.current_context)
    context = merged.get("context", name, models.Context)
    cluster = merged.get("cluster", context.cluster, Cluster)
    user = merged.get("user", context.user, User) if context.user else User()
    return _access(name, context, cluster, user)


def _of_service_account() -> Access:
    own = KubeConfig.from_service_account()
    name = str(own.current_context)
    cluster = msgspec.convert(msgspec.to_builtins(own.clusters[name]), Cluster)
    return _access("", own.contexts[name], cluster, User(token_file=own.users[name].token_file))


def _access(name: str, context: models.Context, cluster: Cluster, user: User) -> Access:
    paths = (cluster.certificate_auth, user.client_cert, user.client_key)
    files = tuple(Path(path).read_bytes() for path in paths if path)
    return Access(name, context.namespace or "default", cluster, user, files)


def _check(keys: dict[str, Any], model: type[msgspec.Struct]) -> None:
    """Raises ValueError for a key that would be ignored, or that conflicts with another."""
    known = model.__struct_encode_fields__
    for key in map(str, keys):
        if key not in known and _OF_IDENTITY_OR_TRUST.match(key):
            raise ValueError(f"`{key}` is not supported; {suggest(key, known)}")
        if key in _NEEDS and not keys.keys() & _NEEDS[key]:
            raise ValueError(f"`{key}` needs `{_NEEDS[key][0]}`; add it")
    for one, other in _EXCLUSIVE:
        if one in keys and other in keys:
            raise ValueError(f"`{one}` and `{other}` exclude each other; remove one")
    if "auth-provider" in keys and not keys.keys() & {"token", "tokenFile"}:
        raise ValueError("`auth-provider` is not supported; use the provider's `exec` plugin")
    if model is Cluster and "server" not in keys:
        raise ValueError("`server` is missing; add it")


def _with_absolute_paths(entry: _T, folder: Path) -> _T:
    for name in ("certificate_auth", "client_cert", "client_key", "token_file"):
        if path := getattr(entry, name, None):
            setattr(entry, name, str(folder / path))
    if isinstance(entry, User) and entry.exec and os.sep in entry.exec.command:
        entry.exec.command = str(folder / entry.exec.command)
    return entry
