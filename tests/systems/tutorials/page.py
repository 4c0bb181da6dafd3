"""Follows a page in one shell, as its reader does.

A block with a `title` is saved as that file. In a `console` block, each `$` line is run, and must
print the lines below it. There, `...` stands for any text, and what differs from run to run, such
as an id or a port, for any other of its kind. A command must fail only if `Error:` is shown.
"""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_VARYING = [
    r"\b[ns]-[a-z0-9]{6,}(-\d+)?\b",
    r"\b\d+\.\d+\.\d+\.\d+(:\d+)?",
    r"\bnode\d\b",
    r"\b(process|[Jj]ob) \d+",
    r"\b\d+(\.\d+)? ?m?s\b",
]


def steps_of(page):
    """Each command, with the output that is shown for it."""
    for language, title, text in _BLOCK.findall((ROOT / page).read_text()):
        if title:
            yield f"printf %s {shlex.quote(text)} >{title}", ""
        else:
            assert language == "console", f"nothing would run this block:\n{text}"
            yield from _STEP.findall(text)


def matches(shown, printed):
    def steady(text):
        for number, pattern in enumerate(_VARYING):
            text = re.sub(pattern, f"<{number}>", text)
        return "".join(text.split())

    pieces = (re.escape(steady(piece)) for piece in shown.split("..."))
    return re.fullmatch(".*".join(pieces), steady(printed))


def follow(steps, folder, env):
    """Returns all that was printed."""
    steps = list(steps)
    script = "".join(f"{command}\nprintf '\\0%s\\0' $?\n" for command, _ in steps)
    # A file, since a pipe would stay open for as long as a command in the background.
    with (log := folder / ".transcript").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        try:
            subprocess.run(["bash", "-c", script], cwd=folder, env=env, timeout=400, **streams)
        finally:
            parts = log.read_text().split("\0")
            for (command, _), printed in zip(steps, parts[::2], strict=False):
                print(f"$ {command}\n{printed}", end="")
    for (command, shown), printed, status in zip(steps, parts[:-1:2], parts[1::2], strict=True):
        assert (status != "0") == ("Error:" in shown), f"{command} exited with {status}"
        assert matches(shown, printed), f"{command} printed\n{printed}and not\n{shown}"
    return "".join(parts[::2])
