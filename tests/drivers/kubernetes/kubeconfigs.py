"""Kubeconfigs, and the plugins that they name."""

import json
import shlex

V1 = "client.authentication.k8s.io/v1"


def write_kubeconfig(folder, cluster, user):
    content = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps(content))
    return folder / "kubeconfig"


def write_plugin(folder, version=V1, **status):
    """Returns the user. Each run adds what it was told to the file `runs`."""
    output = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    (folder / "plugin").write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$KUBERNETES_EXEC_INFO" >>"$RUNS"\n'
        f"printf %s {shlex.quote(output)}\n"
    )
    (folder / "plugin").chmod(0o700)
    env = [{"name": "RUNS", "value": str(folder / "runs")}]
    plugin = {"apiVersion": version, "command": "./plugin", "env": env, "interactiveMode": "Never"}
    return {"exec": plugin}


def plugin_runs(folder):
    return [json.loads(line) for line in (folder / "runs").read_text().splitlines()]
