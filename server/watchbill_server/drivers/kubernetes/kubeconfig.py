"""Finds the API's address and the service's credential."""

import os
from pathlib import Path

from lightkube import ConfigError, KubeConfig, SingleConfig

from watchbill._values import suggest
from watchbill_server.drivers.interface import RefusedError
from watchbill_server.drivers.kubernetes.templates import read_yaml


def load(path: Path | None, context: str) -> SingleConfig:
    """A file that is named, in the settings or in KUBECONFIG, is never passed over for another."""
    listed = [Path(one) for one in os.environ.get("KUBECONFIG", "").split(os.pathsep) if one]
    paths = [path] if path else [one for one in listed if one.exists()] or listed
    try:
        if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _choose([KubeConfig.from_service_account()], "")
        return _choose([_read(one) for one in paths or [Path.home() / ".kube/config"]], context)
    except (ConfigError, ValueError) as error:
        raise RefusedError(f"kubeconfig: {error}") from None


def _read(path: Path) -> KubeConfig:
    content = read_yaml(path)
    try:
        lists = {key: content.get(key) or [] for key in ("clusters", "contexts", "users")}
        return KubeConfig.from_dict({**content, **lists}, path)
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"{path} is not a kubeconfig; check the path") from None


def _choose(files: list[KubeConfig], context: str) -> SingleConfig:
    name = context or next((file.current_context for file in files if file.current_context), "")
    file = next((file for file in files if name in file.contexts), None)
    if file is None:
        known = [name for file in files for name in file.contexts]
        raise ValueError(f"there is no context {name!r}; for `context`, {suggest(name, known)}")
    entry = file.contexts[name]
    if entry.cluster in file.clusters and entry.user in file.users and (chosen := file.get(name)):
        return chosen
    raise ValueError(f"{file.fname} lacks the cluster or the user of its context {name!r}; add it")
