"""What `watchbill start` settles before it would start a service."""

import pytest

import watchbill


def test_the_current_folder_does_not_replace_modules(tmp_path, monkeypatch):
    (tmp_path / "click.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(watchbill.InvalidArgumentError, match="not a duration"):
        watchbill.start(idle_timeout="soon")
