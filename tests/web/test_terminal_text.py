import pytest

from watchbill_server.web import terminal_text


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("done\n\n", "done"),
        ("10%\r99%\r\n", "99%"),
        ("a long one\x1b[2K\x1b[1Gshort", "short"),
        ("\x1b]0;never ended\nnext", "next"),
        ("\x1b[1;2;3A\x1b[?25l\x1b[38;5m\x01up", "up"),
        ("\x1bPq#0~~\x1b\\an \x1b_Gf=100;AAAA\x1b\\image", "an image"),
        ("\x1b[38:5:208mat \x1b[38:2::1:2:3m12:30", "at 12:30"),
        ("\x1b[²m\nnext", "next"),
    ],
)
def test_the_last_line_is_as_a_terminal_leaves_it(output, last):
    assert terminal_text.last_line(output) == last
