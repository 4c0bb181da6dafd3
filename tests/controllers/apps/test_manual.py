import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from watchbill import EventKind

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("apps", "3 of 3 ready"),
        ("updates", "rollback to 1"),
        ("events", "'100'"),
        ("health", "2 of 2 ready"),
        ("nodes", " ready "),
        ("long-jobs", " ready "),
    ],
)
@pytest.mark.manual
def test_the_examples_run(service, app, tmp_path, page, expected):
    text = (DOCS / f"{page}.md").read_text().replace("demo", app)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "toml":
            (tmp_path / "app.toml").write_text(code)
            continue
        program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
        output += subprocess.check_output(
            [*program, code], env=service.env | {"PATH": path}, cwd=tmp_path, text=True
        )
    assert expected in output


def test_every_kind_of_event_is_described():
    manual = (DOCS / "reference/python.md").read_text()
    assert [kind for kind in EventKind if not re.search(rf"`'{kind}'` \| [^ |]", manual)] == []
