import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running


def ended_node(client, app, script):
    (node,) = client.request_workers(app, command=["sh", "-c", script]).nodes
    eventually(lambda: client.get_node(node.id).state.ended)
    return node


def test_ls_shows_live_nodes_whole_and_ended_ones_on_request(cli, client, app):
    ended = ended_node(client, app, "true")
    live = client.request_worker(app, command=HTTP_SERVER)
    heading, row = cli("ls", app, env={"COLUMNS": "20"}).stdout.splitlines()
    cells = dict(zip(heading.split(), row.split(), strict=False))
    assert (cells["ID"], cells["STATE"], cells["ADDRESS"]) == (live.id, "ready", live.address)
    assert [node["id"] for node in cli.json("ls", app, "--all")] == [ended.id, live.id]


def test_output_stays_text_in_describe_and_raw_in_piped_logs(cli, client, app):
    node = ended_node(client, app, r"printf '[red]caf\303\251\033[2J\033c\377\n'; exit 4")
    described = cli("describe", node.id, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert r"[red]caf\xe9" in described
    assert "\x1b" not in described
    assert "exit code:4" in described.replace("  ", "").replace(": ", ":")
    assert cli("logs", node.id, text=False).stdout == b"[red]caf\xc3\xa9\x1b[2J\x1bc\xff\n"
    assert "".join(c["data"] for c in cli.json("logs", node.id)).startswith("[red]café")


def test_logs_follow_until_the_node_ends(cli, client, app):
    node = client.request_worker(app, command=["sh", "-c", "echo one; exec sleep 600"])
    logs = cli.start("logs", "-f", node.id)
    logs.says("one")
    client.release_worker(node.id)
    assert logs.ends() == 0


def test_a_closed_pipe_ends_a_command_quietly(cli, client, app):
    client.request_worker(app, command=SLEEP)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "watchbill", "ls", app]
        done = subprocess.run(command, env=cli.env, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_wait_succeeds_only_if_every_command_exits_0(cli, client, app, tmp_path):
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo broke; exit 5"
    good = ended_node(client, app, "true")
    bad = client.request_worker(app, command=["sh", "-c", script])
    waiting = cli.start("wait", good.id, bad.id)
    waiting.says(f"{bad.id}: ready")
    (tmp_path / "go").touch()
    assert waiting.ends() == 1
    assert "exit code 5" in waiting.err
    assert "broke" in waiting.err
    assert [node["exit_code"] for node in cli.json("wait", good.id)] == [0]


def test_release_checks_every_id_first(cli, client, app):
    one, two = (client.request_worker(app, command=HTTP_SERVER) for _ in range(2))
    assert "no-such-node" in cli("release", one.id, "no-such-node", status=1).stderr
    assert client.get_node(one.id).state == "ready"
    released = cli.json("release", one.id, two.address, two.id, "--app", app)
    assert [(n["id"], n["state"]) for n in released] == [(one.id, "finished"), (two.id, "finished")]
    assert not is_running(one.pid)
    assert not is_running(two.pid)
    assert "finished" in cli("release", one.id).stdout


def test_reconstruct_keeps_the_id_and_address(cli, client, app, tmp_path):
    unless_broken = f'[ -e {tmp_path}/broken ] && echo no disk && exit 6; exec "$@"'
    old = client.request_worker(app, command=["sh", "-c", unless_broken, "-", *HTTP_SERVER])
    (new,) = cli.json("reconstruct", old.id)
    assert (new["id"], new["address"], new["incarnation"]) == (old.id, old.address, 2)
    assert not is_running(old.pid)
    assert fetch(old.address)
    (tmp_path / "broken").touch()
    failure = cli("reconstruct", old.id, status=1).stderr
    assert "exit code 6" in failure
    assert "no disk" in failure


def on_a_terminal(cli, *args, columns):
    screen, terminal = pty.openpty()
    size = struct.pack("4H", 24, columns, 0, 0)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)
    env = {name: value for name, value in cli.env.items() if name != "COLUMNS"}
    command = [sys.executable, "-m", "watchbill", *args]
    shown = b""
    with subprocess.Popen(command, env=env | {"TERM": "xterm"}, stdout=terminal, stderr=terminal):
        os.close(terminal)
        # Linux ends a terminal's output with EIO.
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while more := output.read(2**16):
                shown += more
    return shown.decode()


def test_a_terminal_gets_progress_whole_cells_and_no_escapes_from_logs(cli, client, app):
    command = ["sh", "-c", r'printf "\033]0;title\007\n"; exec "$@"', "-", *HTTP_SERVER]
    shown = on_a_terminal(cli, "request", app, "--", *command, columns=70)
    (node,) = client.list_nodes(app)
    assert "Waiting for 1 worker" in shown
    assert re.search(rf"{node.id} .*ready.* {node.address} ", shown)
    assert r"\x1b]0;title\x07" in on_a_terminal(cli, "logs", node.id, columns=70)
