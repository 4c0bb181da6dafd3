import pytest
from click.testing import CliRunner

from watchbill._convert.app_file import read_app
from watchbill.cli import main

HEAD = 'name = "a"\n[worker]\ncommand = ["true"]\n'


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "app.toml"
    text = """\ufeffname = " a "
        [worker]
        command = ["sleep", 5, 0.50]
        memory = "4 gib"
        walltime = "01:30:00"
        ready = "TCP"
        count = 0
        env = { THREADS = 4, PYTHON = 3.10, DEBUG = true }
        [workers.gpu]
        gpus = 1
    """
    path.write_text(text, newline="\r\n")
    app = read_app(path)
    worker = app.workers["default"]
    assert (app.name, list(app.workers)) == ("a", ["default", "gpu"])
    assert list(worker.command) == ["sleep", "5", "0.50"]
    assert worker.env == {"THREADS": "4", "PYTHON": "3.10", "DEBUG": "true"}
    assert (worker.memory_bytes, worker.ready) == (4 * 2**30, "tcp")
    assert worker.walltime.total_seconds() == 5400


@pytest.mark.parametrize(
    ("text", "cause", "cure"),
    [
        (None, "cannot read it", "check the path"),
        ("name = ", "not valid TOML", "line 1"),
        ('name =\u00a0"a"', "column 7", "replace the no-break space (U+00A0)"),
        ("name = \u201ca\u201d", "column 8", "replace the left double quotation mark"),
        ('[worker]\ncommand = ["true"]', "name: this key is missing", "add it"),
        ('name = "a b"\n[worker]', "name: 'a b'", "letters, digits"),
        ('name = "a"', "no template", "add [worker]"),
        (HEAD + 'memroy = "1G"', "worker: unknown key 'memroy'", "did you mean 'memory'?"),
        (HEAD + "cpu = nan", "worker.cpu", "above 0"),
        (HEAD + "gpus = -1", "worker.gpus", "whole number"),
        (HEAD + "memory = 512", "worker.memory", "with its unit"),
        (HEAD + "env = { A = [1] }", "worker.env.A", "quotes"),
        (HEAD + "count = -2", "worker.count", "whole number"),
        (HEAD + "[supervisor]\ncomand = []", "supervisor: unknown key", "did you mean 'command'?"),
        (HEAD + "[workers.default]", "same template", "keep one"),
        ('name = "a"\ncommand = ["true"]', "'command' belongs to a template", "under [worker]"),
        ('name = "a"\n[workers]\ncommand = ["true"]', "[workers] has no name", "[workers.NAME]"),
        ('name = "a"\n[worker]\ncommand = "sleep 5"', "worker.command", '["sleep", "5"]'),
    ],
)
def test_a_bad_file_names_the_key_and_the_cure(tmp_path, text, cause, cure):
    path = tmp_path / "app.toml"
    if text is not None:
        path.write_text(text + "\n")
    result = CliRunner().invoke(main, ["up", str(path)])
    assert result.exit_code == 2
    assert f"{path}: " in result.output
    assert cause in result.output
    assert cure in result.output


def test_up_stores_templates_and_down_forgets_them(cli, client, app, tmp_path):
    folder = tmp_path / "project"
    (folder / "data").mkdir(parents=True)
    (folder / "app.toml").write_text(
        f'name = "{app}"\n[worker]\ncommand = ["sh", "-c", "pwd; exec sleep 600"]\n'
        '[workers.other]\ncommand = ["true"]\ncwd = "data"\nwalltime = "1m"'
    )
    assert "other: 0 of 0 ready" in cli("up", "project/app.toml").stdout
    (again,) = cli.json("up", "project/app.toml")
    other = again["app"]["workers"]["other"]
    assert (again["changed"], other["cwd"], other["walltime"]) == (False, f"{folder}/data", 60)

    node = client.request_worker(app)
    with client.stream_logs(node.id, follow=True) as chunks:
        assert next(chunks).data == f"{folder}\n".encode()

    assert cli.json("down", app) == [{"released_count": 1, "existed": True}]
    assert client.get_node(node.id).state == "finished"
    assert "nothing to take down" in cli("down", app).stdout
