import re

from tests.systems.polyglot import manual
from tests.systems.polyglot.programs import Program, without_proxies
from watchbill_server.api.error_codes import CODES
from watchbill_server.errors import Reason


def matches(expected, output):
    """Spacing is ignored, and "..." stands for anything."""
    pattern = ".*".join(map(re.escape, "".join(expected.split()).split("...")))
    return re.fullmatch(pattern, "".join(output.split()))


def test_the_table_of_errors_is_the_servers():
    reference = (manual.ROOT / "docs/reference/grpc.md").read_text()
    rows = manual.table("code", "reason", "meaning", text=reference)
    documented = sorted((reason, code) for code, reason, *_ in rows)
    assert documented == sorted((reason.name, CODES[reason].name) for reason in Reason)


def test_the_grpcurl_lines_print_what_the_manual_shows(own_service):
    env = without_proxies(own_service().env)
    [session] = manual.blocks("console")
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(steps) == session.count("$ rpc")
    for command, shown in steps:
        with Program(["bash", "-ec", "".join(manual.blocks("sh")) + command], env=env) as shell:
            expected, interrupted, _ = shown.partition("^C")
            if not interrupted:
                assert (shell.wait() != 0) == expected.startswith("ERROR"), shell.output
            shell.until(lambda expected=expected: matches(expected, shell.output))


def test_no_lock_file_names_a_registry():
    assert '"resolved"' not in (manual.ROOT / "examples/node/package-lock.json").read_text()
