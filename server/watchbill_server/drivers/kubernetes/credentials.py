"""Runs a kubeconfig's `exec` plugin. lightkube's own way knows neither v1 nor certificates."""

import base64
import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from watchbill_server.drivers.kubernetes.kubeconfig import Access, Cluster, Exec

_GROUP = "client.authentication.k8s.io"
_VERSIONS = [f"{_GROUP}/{version}" for version in ("v1", "v1beta1", "v1alpha1")]
_TIMEOUT = 60


class PluginError(Exception):
    """An `exec` plugin failed. The message never quotes its stdout, which may hold a secret."""


class Credential(msgspec.Struct, rename="camel", frozen=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def has_expired(self) -> bool:
        expiry = self.expiration_timestamp
        return expiry is not None and expiry.timestamp() <= time.time()


class _Output(msgspec.Struct):
    status: Credential


def from_plugin(access: Access) -> Credential:
    """Runs the user's `exec` plugin, unless (as with kubectl) the user has another credential."""
    user = access.user
    others = (user.token, user.token_file, user.username, user.client_cert, user.client_cert_data)
    if user.exec is None or any(others):
        return Credential()
    output = _run(user.exec, access.cluster)
    try:
        credential = msgspec.json.decode(output, type=_Output).status
    except (msgspec.DecodeError, UnicodeError) as error:
        raise PluginError(f"{user.exec.command} printed no ExecCredential: {error}") from None
    halves = (credential.client_certificate_data, credential.client_key_data)
    if not (all(halves) if any(halves) else credential.token):
        raise PluginError(f"{user.exec.command} gave no token, and no certificate with its key")
    return credential


def _run(plugin: Exec, cluster: Cluster) -> bytes:
    if plugin.apiVersion not in _VERSIONS:
        raise PluginError(f"`apiVersion` {plugin.apiVersion} is not supported; use {_VERSIONS[0]}")
    if plugin.interactiveMode == "Always":
        raise PluginError("`interactiveMode` is Always, and a service has no terminal")
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provideClusterInfo:
        spec["cluster"] = _described(cluster)
    info = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    env = {**os.environ, **{one.name: one.value for one in plugin.env or ()}}
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(info, default=str)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except OSError as error:
        hint = plugin.installHint or "Check the service's PATH"
        raise PluginError(f"cannot run {plugin.command}: {error.strerror}. {hint}") from None
    except subprocess.TimeoutExpired:
        raise PluginError(f"{plugin.command} gave no answer in {_TIMEOUT} s") from None
    if done.returncode:
        message = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise PluginError(f"{plugin.command} exited with {done.returncode}: {message}")
    return done.stdout


def _described(cluster: Cluster) -> dict[str, Any]:
    described: dict[str, Any] = msgspec.to_builtins(cluster)
    if path := described.pop("certificate-authority", None):
        described["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    for extension in described.pop("extensions", ()):
        if extension.get("name") == f"{_GROUP}/exec":
            described["config"] = extension.get("extension")
    return described
