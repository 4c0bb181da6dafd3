"""A CA with no key identifiers, as old tools make them. Python 3.13's defaults refuse it."""

import ssl
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def serve_with_old_ca(server, folder, monkeypatch):
    """Makes a server speak TLS as `localhost`, and any Python as strict as 3.13. Returns the CA."""
    create = ssl.create_default_context

    def create_strict(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def issue(name, key, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={one}") for one in ("ca", name))
        builder = x509.CertificateBuilder(
            *names, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1)
        )
        signed = builder.add_extension(extension, False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    (folder / "ca.pem").write_bytes(issue("ca", ca_key, x509.BasicConstraints(True, None)))
    (folder / "server.pem").write_bytes(
        issue("server", key, x509.SubjectAlternativeName([x509.DNSName("localhost")]))
        + key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    accept = server.get_request

    def accept_with_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    server.get_request = accept_with_tls
    return folder / "ca.pem"
