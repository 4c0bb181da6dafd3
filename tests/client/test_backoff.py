from watchbill._shared.backoff import Backoff, backoff_delay


def test_the_delay_doubles_up_to_the_longest():
    assert [backoff_delay(failures, 1, 5) for failures in range(-1, 6)] == [0, 0, 1, 2, 4, 5, 5]


def test_any_count_of_failures_has_a_delay():
    assert backoff_delay(10**9, 0.05, 300) == 300


def test_a_reset_starts_again_from_the_first_delay():
    backoff = Backoff(first=10, longest=600)
    assert [backoff.fail(), backoff.fail(), backoff.delay] == [10, 20, 20]
    backoff.reset()
    assert [backoff.delay, backoff.fail()] == [0, 10]
