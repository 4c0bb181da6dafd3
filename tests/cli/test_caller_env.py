"""What a node gets from the shell that asks for it."""

import json
import os

import pytest

from watchbill import Client, InvalidArgumentError, PermissionDeniedError
from watchbill._convert.template_fields import node_fields
from watchbill._shared.exported_env import exportable

SECRET = "hf_do_not_show"


def output_of(client, node_id):
    return b"".join(chunk.data for chunk in client.stream_logs(node_id, follow=True))


def test_the_host_the_job_and_the_terminal_stay_behind():
    own = {"PATH": "/bin", "ENVIRONMENT": "prod", "QUEUE": "mail", "BASH_FUNC_ml%%": "() { :; }"}
    others = ["WATCHBILL_TOKEN", "SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "HOSTNAME", "TERM"]
    assert exportable(own | dict.fromkeys(others, "1")) == own
    assert exportable({"ENVIRONMENT": "BATCH", "QUEUE": "all.q", "A": "1"}) == {"A": "1"}


def test_a_missing_or_huge_variable_is_named(monkeypatch):
    with pytest.raises(InvalidArgumentError, match="pass_env: NO_SUCH is not set"):
        node_fields({"pass_env": ["NO_SUCH"]})
    monkeypatch.setenv("HUGE", "x" * 2**18)
    with pytest.raises(InvalidArgumentError, match=r"export_env: .* 256 KiB.*\(HUGE,"):
        node_fields({"export_env": True})


def test_a_whole_environment_replaces_the_services(cli, client, app, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho mine\n")
    (tmp_path / "python").chmod(0o755)
    assert cli.env.pop("HOME")
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "BASH_FUNC_module%%": '() {  export LOADED="$2"\n}',
        "LATIN": os.fsdecode(b"caf\xe9"),
        "SLURM_JOB_ID": "7",
        **dict.fromkeys(["TABLE_1", "TABLE_2"], "x" * 100_000),
    }
    line = 'python; echo "$LOADED $LATIN ${#TABLE_2} ${SLURM_JOB_ID-no} ${HOME-no}"; cat first'
    flags = ["--export-env", "--setup", "module load gcc", "--init", "echo 1 > first"]
    (node,) = cli.json("request", app, *flags, "--", "sh", "-c", line, env=env)
    assert output_of(client, node["id"]) == b"mine\ngcc caf\xe9 100000 no no\n1\n"


def test_a_passed_value_reaches_the_command_alone(call, service, client, app, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    command = ["--", "sh", "-c", 'echo "${#HF_TOKEN}"']
    request = ["request", app, "--env", "HF_TOKEN", "--env", "A=1", "--request-id", "once"]
    node = json.loads(call(*request, "--json", *command).stdout)["id"]
    assert output_of(client, node) == b"%d\n" % len(SECRET)
    described = call("describe", node).stdout
    for part in ("sh -c", os.getcwd(), "not the caller's; HF_TOKEN from the caller; A as given"):
        assert part in described
    as_json = call("describe", node, "--json").stdout
    assert json.loads(as_json)["pass_env"] == ["HF_TOKEN"]
    dry_run = call(*request, "--dry-run", "--json", *command).stdout
    assert SECRET not in described + as_json + dry_run
    assert client.get_node_template(node).env == {"A": ""}
    monkeypatch.setenv("HF_TOKEN", "another")
    assert node in call(*request, *command).stdout
    token = client.create_token(app, "allocate").token
    with (
        Client(service.address, token=token, ca=service.ca) as limited,
        pytest.raises(PermissionDeniedError, match="pass_env"),
    ):
        limited.request_workers(app, 1, pass_env="HF_TOKEN")


def test_up_from_another_shell_replaces_nodes_only_for_a_named_variable(
    call, client, app, tmp_path, monkeypatch
):
    def replaced():
        answer = call("up", str(file), "--dry-run", "--json").stdout
        assert SECRET not in answer
        return json.loads(answer)["plans"][0]["replace_count"]

    file = tmp_path / "app.toml"
    file.write_text(
        f'name = "{app}"\n[worker]\ncommand = ["sleep", "600"]\ncount = 1\n'
        'export_env = true\npass_env = ["HF_TOKEN"]\n'
    )
    assert "HF_TOKEN is not set" in call("up", str(file), status=2).stderr
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("OTHER", "first")
    call("up", str(file))
    monkeypatch.setenv("OTHER", "second")
    assert replaced() == 0
    monkeypatch.setenv("HF_TOKEN", "renewed")
    assert replaced() == 1
    command = ["sh", "-c", 'echo "$HF_TOKEN ${OTHER-none}"']
    for export_env, other in ((None, "first"), (True, "second"), (False, "none")):
        (node,) = client.request_workers(app, 1, command=command, export_env=export_env).nodes
        assert output_of(client, node.id).decode() == f"{SECRET} {other}\n"


def test_a_driver_that_knows_no_directives_refuses_them(call, app):
    refused = call("request", app, "--directive=--constraint=ib", "--", "true", status=2)
    assert "directives: " in refused.stderr


def test_walltimes_as_slurm_users_type_them(call, pretend):
    check = ["request", "a", "--dry-run", "--json", "--walltime"]
    unlimited = json.loads(call(*check, "UNLIMITED", "--", "true", env=pretend.env).stdout)
    assert (unlimited["feasibility"] != "never", unlimited["template"]["walltime"]) == (True, 3600)
    warning = call(*check, "37", "--", "true", env=pretend.env).stderr
    assert warning.count("Slurm would read it as minutes; write 37s or 37m") == 1
