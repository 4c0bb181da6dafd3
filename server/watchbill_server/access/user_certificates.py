"""Checks the certificate that a user supplies under [tls]."""

import contextlib
import datetime
import re
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from watchbill_server.access.certificates import KeyPair

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\s\w+/=]+-----END CERTIFICATE-----")


def usable_pair(pair: KeyPair) -> KeyPair:
    """Returns the pair stripped to its PEM. Raises ValueError if a server could not use it."""
    try:
        chain = certificates_in(pair.certificate)
        certificate = x509.load_pem_x509_certificate(chain)
        key = serialization.load_pem_private_key(pair.key, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("they must be PEM files, and the key must have no password") from None
    if certificate.public_key() != key.public_key():
        raise ValueError("the key does not belong to the first certificate")
    if certificate.not_valid_after_utc < datetime.datetime.now(datetime.timezone.utc):
        raise ValueError(f"the certificate expired on {certificate.not_valid_after_utc:%Y-%m-%d}")
    plain = serialization.NoEncryption()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)
    return KeyPair(pem, chain)


def certificates_in(file: bytes) -> bytes:
    """Extracts the certificates, since a CA's file may hold a key. Raises ValueError for none."""
    pem = b"".join(block + b"\n" for block in _CERTIFICATE.findall(file))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ValueError, ssl.SSLError):
        raise ValueError("it holds no valid PEM certificate") from None
    return pem


def why_untrusted(cert: Path, key: Path, ca: bytes, host: str) -> str:
    """Returns why a caller of `host` would reject the certificate, by a handshake in memory."""
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    calling = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        calling.load_verify_locations(cadata=ca.decode())
    else:
        calling.load_default_certs()
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        serving.load_cert_chain(cert, key)
        server = serving.wrap_bio(up, down, server_side=True)
        caller = calling.wrap_bio(down, up, server_hostname=host)
        for side in (caller, server, caller):
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        return str(getattr(error, "verify_message", error.reason)).rstrip(".")
    return ""
