"""A template's setup lines."""

from watchbill.runner.v1 import runner_pb2 as pb


def test_only_a_lines_own_status_counts_and_a_failing_one_is_named(scripted, run_runner, tmp_path):
    (tmp_path / "site.sh").write_text("grep -q nothing /dev/null\nexport FOUND=no\n")
    run_runner(scripted.ticket())
    setup = [f". {tmp_path}/site.sh", "echo $FOUND", "grep -q nothing /dev/null", "echo unreached"]
    scripted.assign("true", setup=setup)
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, ended.log) == ("setup_failed", b"no\n")
    assert "line 3 of setup ('grep -q nothing /dev/null') exited with code 1" in ended.message
