import re
from pathlib import Path

from watchbill._convert import template_fields
from watchbill.runner.log import buffer
from watchbill_server import limits
from watchbill_server.config import LimitSettings

DOCS = Path(__file__).parents[3] / "docs"
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "hours": 3600, "days": 86400}


def test_the_table_has_every_limit_with_its_value():
    """A row names its limit in a comment, or for a setting in backticks, in its last cell."""
    row = r"^\|[^|]+\| ([\d,]+) ?(\w*)[^|]*\|.*(?:<!-- (\w+) -->|`(\w+)`) \|$"
    stated = {
        constant or setting: int(number.replace(",", "")) * UNITS.get(unit, 1)
        for number, unit, constant, setting in re.findall(
            row, (DOCS / "limits.md").read_text(), re.MULTILINE
        )
    }
    both = vars(limits) | vars(template_fields)
    fixed = {name: value for name, value in both.items() if name.isupper() and type(value) is int}
    assert stated == {**fixed, **LimitSettings().model_dump(), "LIVE_LOG_BYTES": buffer.KEPT}
