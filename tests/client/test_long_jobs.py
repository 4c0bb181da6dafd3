import pytest

from watchbill import InvalidArgumentError
from watchbill._convert.template_fields import node_fields


@pytest.mark.parametrize("typed", ["USR1@5m", " sigusr1 @ 300 ", "B:USR1@00:05:00", "10@5 min"])
def test_a_warning_as_people_type_it(typed):
    assert node_fields({"warn": typed}) == {"warn": "USR1@5m"}


@pytest.mark.parametrize(
    "typed", ["host_failed,walltime", " Walltime, host-failed ", ["walltime", "host_failed"]]
)
def test_causes_as_people_type_them(typed):
    assert node_fields({"restart_on": typed}) == {"restart_on": ["walltime", "host_failed"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warn": "USR1"}, "warn: .* such as USR1@5m"),
        ({"warn": "KILL@5m"}, "warn: 'KILL' is not a signal to warn with; choose from"),
        ({"warn": "USR1@soon"}, "warn: 'soon' is not a duration"),
        ({"restart_on": "preempt"}, "restart_on: .* did you mean 'preempted'"),
        ({"max_restarts": -1}, "max_restarts: .* from 0 to 10000"),
    ],
)
def test_bad_values_are_named(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        node_fields(options)
