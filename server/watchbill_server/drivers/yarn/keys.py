"""Derives the keys by which a driver and its masters authenticate, the same on every replica.

The service calls a master over TLS, with a certificate and a password for that application alone.
They travel as Hadoop credentials, which YARN neither lists nor logs.
"""

import datetime
import hmac
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# A master may outlive any span that we could choose, and is trusted only while YARN lists it.
_FROM, _UNTIL = datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)
_AUTHORITY = "watchbill masters"


class Keys:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        scalar = int.from_bytes(self._derive("authority")[:31], "big") + 1
        self._authority = ec.derive_private_key(scalar, ec.SECP256R1())
        signs_only = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        certificate = (
            self._certificate(_AUTHORITY, self._authority)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
            .sign(self._authority, hashes.SHA256())
        )
        self.trust = ssl.create_default_context(cadata=certificate.public_bytes(Encoding.DER))

    def proof(self, application: str) -> str:
        """Derives a tag that marks one application as ours. On any other it is invalid."""
        return f"wb-proof-{self._derive(f'proof {application}')[:16].hex()}"

    def password(self, application: str) -> str:
        return f"Bearer {self._derive(f'password {application}').hex()}"

    def for_master(self, application: str) -> dict[str, bytes]:
        key, name = ec.generate_private_key(ec.SECP256R1()), server_name(application)
        certificate = (
            self._certificate(name, key)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(self._authority, hashes.SHA256())
        )
        return {
            "key": key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
            "certificate": certificate.public_bytes(Encoding.DER),
            "password": self.password(application).encode(),
        }

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def _certificate(self, name: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._authority.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(_named(name))
            .issuer_name(_named(_AUTHORITY))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(_FROM)
            .not_valid_after(_UNTIL)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
        )


def server_name(application: str) -> str:
    """The name in a master's certificate. Its host is not known when that is made."""
    return f"{application.replace('_', '-')}.invalid"


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
