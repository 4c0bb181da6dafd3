"""HTTP calls to a service under test."""

import json
import ssl
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message

from prometheus_client.parser import text_string_to_metric_families

PRETEND = """
[clusters.sim]
driver = "dummy"
"""


@dataclass
class Answer:
    status: int
    headers: Message
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def visit(service, path, token=None, *, method="GET", headers=(), ca=None, url=None):
    context = ssl.create_default_context(cafile=ca) if ca else None
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        *([urllib.request.HTTPSHandler(context=context)] if context else []),
    )
    headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request((url or service.http) + path, headers=headers, method=method)
    try:
        response = opener.open(request, timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.headers, response.read().decode())


def redeem(service, link, **options):
    code = link.url.partition("#sign-in=")[2]
    return visit(service, "/internal/sign-in", code, method="POST", **options)


def families(service):
    return list(text_string_to_metric_families(visit(service, "/metrics", service.token).text))


def metric(service, name, **labels):
    """The sum of the samples that have these labels."""
    samples = (sample for family in families(service) for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
