import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
UNITS = {"KiB": 2**10, "MiB": 2**20, "hours": 3600, "days": 86400}


@pytest.mark.slow
@pytest.mark.manual
def test_the_examples_of_the_testing_page_pass(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "testing.md").read_text(), re.DOTALL)
    for number, example in enumerate(examples):
        (tmp_path / f"test_{number}.py").write_text(example)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f"{len(examples)} passed" in done.stdout, done.stdout + done.stderr
