import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Run these with `make test-mars`, which shuts out the network."


@pytest.fixture(scope="module", params=["pymars", "xorbits"])
def framework(request):
    return request.param
