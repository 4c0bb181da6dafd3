"""The runner's buffer and the segments that it writes, against a plain list of bytes."""

import os
import random

from watchbill._shared import log_segments
from watchbill.runner.log import buffer
from watchbill.runner.log.files import Segments


def write(segments, offset, data):
    while data:
        count = segments.write(offset, data)
        offset, data = offset + count, data[count:]
    segments.close()


def test_a_log_is_whole_up_to_its_cap_and_then_keeps_both_ends(tmp_path):
    chance, folder, output = random.Random(1), str(tmp_path / "node"), b""
    while len(output) < 20_000:
        segments, data = Segments(folder, 6400), chance.randbytes(chance.randrange(1, 400))
        assert segments.prepare() == len(output)
        write(segments, len(output), data)
        output += data
        kept = b"".join(path.read_bytes() for path in sorted((tmp_path / "node").iterdir()))
        assert min(len(output), 6301) <= len(kept) <= 6400
        assert kept == output[:3200] + output[len(output) - len(kept) + 3200 :]
    assert len(os.listdir(folder)) == 64


def test_a_read_skips_what_is_missing(tmp_path):
    folder = str(tmp_path / "node")
    assert log_segments.read(folder, 3, 9) == (3, b"")
    write(segments := Segments(folder, 6400), 5, b"one")
    write(segments, 20, b"two")
    reads = [log_segments.read(folder, offset, 9) for offset in (0, 6, 8, 23)]
    assert reads == [(5, b"one"), (6, b"ne"), (20, b"two"), (23, b"")]
    assert log_segments.end(folder, before=20) == 8


def test_the_buffer_comes_round(monkeypatch):
    monkeypatch.setattr(buffer, "KEPT", 100)
    chance, ring, output = random.Random(1), buffer.LogBuffer(), b""
    ring.skip_to(1234)
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open(reader, "rb"), open(writer, "wb"):
        for _ in range(50):
            os.write(writer, data := chance.randbytes(chance.randrange(60)))
            assert ring.fill(reader, 60) == len(data)
            output += data
            assert ring.read(0) == (1234 + max(len(output) - 100, 0), output[-100:])
            assert ring.tail(7) == output[-7:]
