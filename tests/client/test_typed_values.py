"""Values as users of Slurm and Kubernetes type them."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watchbill._convert.app_file import read_app
from watchbill._convert.template_fields import node_fields
from watchbill._errors import InvalidArgumentError
from watchbill._shared.values import parse_amount, parse_duration, parse_walltime
from watchbill_server.config import load_config

NUMBERS = st.integers(0, 99).map("{:02}".format) | st.integers(0, 10**10).map(str)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file.toml").write_text(text)
        return tmp_path / "file.toml"

    return write


@pytest.mark.parametrize(
    ("text", "hours"),
    [("1-12", 36), ("1-12:30", 36.5), ("0-1:30:00", 1.5), ("2-0", 48), ("100:00:00", 100)],
)
def test_slurms_forms(text, hours):
    assert parse_duration(text) == hours * 3600


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(NUMBERS, min_size=1, max_size=3), st.sampled_from(["", "1-", "-"]))
def test_advice_is_accepted(numbers, days):
    try:
        assert parse_duration(days + ":".join(numbers)) > 0
    except ValueError as error:
        advice = re.split(", | or ", re.split("such as |write ", str(error))[-1])
        readings = [parse_duration(one) for one in advice]
        if "could be" in str(error):
            seconds = int(numbers[0]) * 60 + int(numbers[1])
            assert readings == [seconds, seconds * 60]


def test_a_bare_walltime_is_seconds_with_a_warning(caplog, file):
    assert node_fields({"walltime": 4321})["walltime"].seconds == 4321
    assert parse_walltime("4322s") == 4322
    assert not caplog.messages
    assert node_fields({"walltime": "4323"})["walltime"].seconds == 4323
    read_app(file('name = "a"\n[worker]\nwalltime = 4324'))
    load_config(file('[clusters.c]\ndriver = "dummy"\nqueues.q.max_walltime = 4325'))
    advice = [message.partition("minutes; write ")[2] for message in caplog.messages]
    assert advice == [f"{number}s or {number}m" for number in (4323, 4324, 4325)]


def test_thousandths_of_a_cpu():
    assert (parse_amount("500m"), parse_amount(" 2000m")) == (0.5, 2)
    with pytest.raises(ValueError, match="above 0"):
        parse_amount("0m")


def test_a_config_takes_sge_and_unlimited(file):
    limits = 'max_walltime = "UNLIMITED"\ntotal_nodes = "infinite"\nmax_cpu = "500m"'
    config = load_config(file(f'[clusters.c]\ndriver = "SGE"\n[clusters.c.queues.q]\n{limits}'))
    queue = config.clusters["c"].queues["q"]
    assert config.clusters["c"].driver_name == "gridengine"
    assert (queue.max_walltime, queue.total_nodes, queue.max_cpu) == (None, None, 0.5)


@pytest.mark.parametrize(
    "line",
    ["memory = 4GB", "queue = all.q", "walltime = 1-12:00", "walltime = 10:30", "command = [ls]"],
)
def test_unquoted_text_is_to_be_quoted(file, line):
    with pytest.raises(InvalidArgumentError, match="quote"):
        read_app(file(f'name = "a"\n[worker]\n{line}\n'))


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ('[clusters.c]\ndriver = "dummy"\n{}', "[clusters.c.queues.all.q]"),
        ('{}\ndriver = "dummy"', "[clusters.all.q]"),
    ],
)
def test_a_name_with_a_dot_is_to_be_quoted(file, text, header):
    with pytest.raises(ValueError, match="quote it") as refusal:
        load_config(file(text.format(header)))
    advice = re.search(r"quote it: (.*)\)", str(refusal.value))[1]
    clusters = load_config(file(text.format(advice))).clusters
    assert "all.q" in clusters or "all.q" in clusters["c"].queues
