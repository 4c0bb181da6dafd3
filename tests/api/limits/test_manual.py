import re
from pathlib import Path

from watchbill._convert import template_fields
from watchbill.runner.log import buffer
from watchbill_server import limits
from watchbill_server.config import LimitSettings

PAGE = (Path(__file__).parents[3] / "docs/reference/limits.md").read_text()
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "min": 60, "h": 3600, "days": 86400}


def value(number, unit):
    return int(number.replace(",", "")) * UNITS.get(unit, 1)


def test_the_page_has_every_setting_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| `?([\d,]+) ?(\w*)`? \|", PAGE, re.MULTILINE)
    assert {key: value(*shown) for key, *shown in rows} == LimitSettings().model_dump()


def test_the_page_has_every_fixed_limit_with_its_value():
    rows = re.findall(r"^\| ([\d,]+) ?(\w*) \|", PAGE, re.MULTILINE)
    both = vars(template_fields) | vars(limits)
    fixed = [one for name, one in both.items() if name.isupper() and type(one) is int]
    assert [value(*shown) for shown in rows] == [*fixed, buffer.KEPT]
