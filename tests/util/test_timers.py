from watchbill_server.util.timers import ConditionTimers


def test_timers_do_not_count_an_outage_and_leave_time_to_reconnect():
    timers = ConditionTimers()
    elapsed = []
    for now, healthy_since in ((10, 0), (15, 0), (500, 499), (700, 499), (900, 899), (902, 899)):
        timers.start_pass(now, healthy_since)
        elapsed.append(timers.elapsed("silent"))
    assert elapsed == [0, 5, 0, 200, 170, 172]
