"""A reader gets the output of a command that ends before it has been read."""

import contextlib

from tests.etcd_server import EtcdServer
from tests.support import eventually

NUMBERS = "".join(f"{number}\n" for number in range(1, 100_001)).encode()


def on_cue(folder, script):
    """Says "up", and runs the script once the file "go" exists."""
    wait = "echo up; until [ -e go ]; do sleep 0.01; done; rm go"
    return {"command": ["sh", "-c", f"{wait}; {script}"], "cwd": str(folder)}


@contextlib.contextmanager
def following(client, node):
    with client.stream_logs(node.id, follow=True) as chunks:
        assert next(chunks).data == b"up\n"
        yield chunks


def joined(chunks):
    return b"".join(chunk.data for chunk in chunks)


def segments(service, node):
    return sorted(service.state_dir.glob(f"clusters/*/logs.*/{node.id}/*"))


def test_readers_get_every_byte_and_keep_no_job_waiting(client, app, tmp_path):
    node = client.request_worker(app, **on_cue(tmp_path, "seq 100000"))
    with following(client, node) as quick, following(client, node) as stuck:
        (tmp_path / "go").touch()
        assert joined(quick) == NUMBERS
        eventually(lambda: all(node.id not in job.node_ids for job in client.list_jobs()))
        assert joined(stuck) == NUMBERS


def test_a_reader_gets_what_a_command_writes_as_it_is_restarted_and_released(client, app, tmp_path):
    script = "trap 'seq 50000; exit' TERM; echo up; sleep 600 & wait"
    node = client.request_worker(app, command=["sh", "-c", script])
    half = NUMBERS[: NUMBERS.index(b"50001")]
    with following(client, node) as chunks:
        client.reconstruct_worker(node.id)
        client.release_worker(node.id)
        assert joined(chunks) == half + b"up\n" + half


def test_a_new_job_continues_the_stored_log_of_the_last(client, app, tmp_path):
    node = client.request_worker(app, **on_cue(tmp_path, "echo down; exit 1"))
    (tmp_path / "go").touch()
    eventually(lambda: client.get_node(node.id).state.ended)
    client.reconstruct_worker(node.id)
    eventually(lambda: joined(client.stream_logs(node.id)) == b"up\ndown\nup\n")


def test_a_reader_that_falls_behind_loses_nothing(client, app, tmp_path):
    node = client.request_worker(app, **on_cue(tmp_path, "head -c 50000000 /dev/zero"))
    with following(client, node) as stuck:
        (tmp_path / "go").touch()
        eventually(lambda: all(node.id not in job.node_ids for job in client.list_jobs()))
        assert sum(len(chunk.data) for chunk in stuck) == 50_000_000


def test_a_reader_on_another_replica_gets_every_byte(own_service, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        with own_service(args=[f"--etcd={etcd.url}"]).client() as client:
            node = client.request_worker("demo", **on_cue(tmp_path, "seq 100000"))
        other = own_service(args=[f"--etcd={etcd.url}"])
        with other.client() as client, following(client, node) as chunks:
            assert joined(client.stream_logs(node.id, tail=1)) == b"up\n"
            (tmp_path / "go").touch()
            assert joined(chunks) == NUMBERS
