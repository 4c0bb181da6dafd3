import pytest

from watchbill._shared.placeholders import fill_placeholders, parse_ready_check
from watchbill._shared.values import parse_duration, parse_memory


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4gb", 4 * 10**9),
        ("4 GiB", 2**32),
        ("4G", 2**32),
        ("4Gi", 2**32),
        (".5gib", 2**29),
        (2**30, 2**30),
    ],
)
def test_sizes(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("01:30:00", 5400),
        (" 1H 30M", 5400),
        ("1-01:00:00", 90000),
        ("250ms", 0.25),
        (3, 3),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_memory, parse_duration])
@pytest.mark.parametrize(
    "text", ["", "0", "-1", "nan", "inf", "1e999", "1,5", "lots", True, "9" * 400]
)
def test_what_is_no_amount_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"such as"):
        parse(text)


def test_only_known_placeholders_are_filled():
    words = ["{port}", "${port}", "{{port}}", "{other}", '{"a": {port}}', "{host}"]
    filled = fill_placeholders(words, {"port": "80", "host": "{port}"})
    assert filled == ["80", "${port}", "{port}", "{other}", '{"a": 80}', "{port}"]


def test_a_newer_placeholder_needs_its_prefix():
    words = ["{index}", "{wb:index}", "${wb:index}", "{{wb:index}}", "{wb:other}", "{wb:port}"]
    filled = fill_placeholders(words, {"index": "3", "port": "80"})
    assert filled == ["{index}", "3", "${wb:index}", "{wb:index}", "{wb:other}", "80"]


def test_readiness_checks_have_one_spelling():
    for spelling in ("/healthz", "http://{address}/healthz", "http://{host}:{wb:port}/healthz"):
        assert parse_ready_check(spelling) == "http:/healthz"
    assert [parse_ready_check(one) for one in (" TCP", "http", "HTTP:/Up")] == [
        "tcp",
        "http:/",
        "http:/Up",
    ]
