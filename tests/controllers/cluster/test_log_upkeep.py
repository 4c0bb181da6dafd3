from watchbill_server.controllers.cluster.log_upkeep import surplus


def log(segments):
    return dict.fromkeys(range(0, 10 * segments, 10), 10)


def test_ended_logs_go_first_from_the_oldest():
    sizes, ended_at = {"live": log(9), "new": log(2), "old": log(1)}, {"new": 2, "old": 1}
    assert surplus(sizes, ended_at, 120) == ([], [])
    assert surplus(sizes, ended_at, 119) == (["old"], [])
    assert surplus(sizes, ended_at, 90) == (["old", "new"], [])


def test_then_the_longest_live_log_loses_its_middle():
    logs, segments = surplus({"long": log(9), "short": log(3)}, {}, 90)
    assert (logs, sorted(segments)) == ([], [("long", 30), ("long", 40), ("long", 50)])


def test_a_segment_that_is_being_written_stays():
    assert surplus({"live": log(3)}, {}, 1) == ([], [("live", 10), ("live", 0)])
