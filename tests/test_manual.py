"""The README and the page on running the service say what is so."""

import re
from pathlib import Path

from watchbill_server.config import QueueSettings, Settings
from watchbill_server.reasons import NodeReason

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
SERVICE = (ROOT / "docs/service.md").read_text()


def block(page, language):
    [text] = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return text


def test_the_example_config_serves(own_service):
    with own_service(warm=True, config=block(SERVICE, "toml")).client() as client:
        assert client.request_worker("demo", command=["true"]).queue == "here/small"


def test_every_config_key_is_described():
    keys = [*Settings.model_fields, *QueueSettings.model_fields]
    reference = (ROOT / "docs/reference/config.md").read_text()
    assert [key for key in keys if f"| `{key}` |" not in reference] == []


def test_every_reason_that_the_service_gives_a_node_is_described():
    reference = (ROOT / "docs/reference/reasons.md").read_text()
    assert [reason for reason in NodeReason if f"| `{reason}` |" not in reference] == []
    sources = (ROOT / "server/watchbill_server").rglob("*.py")
    assert not [path for path in sources if 'Cause(reason="' in path.read_text()]


def test_the_readme_lists_every_page_and_no_link_is_dead():
    pages = sorted((ROOT / "docs").rglob("*.md"))
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in README] == []
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
