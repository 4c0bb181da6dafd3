"""Makes a lightkube client that also honours the kubeconfig's keys that lightkube lacks."""

import base64
import ssl
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import AsyncClient, KubeConfig
from lightkube.config import client_adapter, models

from watchbill_server.drivers.kubernetes.credentials import Credential
from watchbill_server.drivers.kubernetes.kubeconfig import Access, Cluster, User

# Admission webhooks may take 30 s.
_TIMEOUT = httpx2.Timeout(35, connect=5)


def client_for(access: Access, credential: Credential) -> AsyncClient:
    user = _with_credential(access.user, credential)
    # lightkube sends the token or the password. TLS is the transport's.
    config = KubeConfig.from_one(
        cluster=models.Cluster(server=access.cluster.server),
        user=models.User(
            token=user.token and user.token.strip(),
            token_file=user.token_file,
            username=user.username,
            password=user.password,
        ),
        namespace=access.namespace,
    )
    transport = _Transport(access.cluster, user)
    return AsyncClient(config, timeout=_TIMEOUT, field_manager="watchbill", transport=transport)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, cluster: Cluster, user: User) -> None:
        trust = client_adapter.verify_cluster(cluster, user, abs_file=lambda path: path)
        # As kubectl: a CA needs no key identifiers, and need not be a root.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            # A client, since a bare transport would ignore HTTPS_PROXY and NO_PROXY.
            self._client = httpx2.AsyncClient(verify=trust, proxy=cluster.proxy_url)
        except ImportError:
            raise ValueError("a SOCKS proxy (`proxy-url`) needs `pip install socksio`") from None
        self._server_name = cluster.tls_server_name
        self._impersonation = _impersonation(user)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # A copy, since a request is sent again after a 401.
        extended = httpx2.Request(
            request.method,
            request.url,
            headers=[*request.headers.raw, *self._impersonation],
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": self._server_name},
        )
        return await self._client.send(extended, stream=True)


def _with_credential(user: User, credential: Credential) -> User:
    if (pem := credential.client_certificate_data) and (key := credential.client_key_data):
        pem, key = (base64.b64encode(text.encode()).decode() for text in (pem, key))
        user = msgspec.structs.replace(user, client_cert_data=pem, client_key_data=key)
    return msgspec.structs.replace(user, token=credential.token or user.token)


def _impersonation(user: User) -> list[tuple[bytes, bytes]]:
    fields = [("User", user.as_user), ("Uid", user.as_uid)]
    fields += [("Group", group) for group in user.as_groups]
    for key, values in user.as_extra.items():
        fields += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return [(f"Impersonate-{name}".encode(), value.encode()) for name, value in fields if value]
