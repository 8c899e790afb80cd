"""A real SMTP server on loopback, and a certificate for it."""

import email
import email.policy
import socket
from datetime import UTC, datetime, timedelta

from aiosmtpd.controller import Controller
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def certify_localhost(directory):
    """The files of a certificate that signs itself, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, files = serialization.Encoding.PEM, (directory / "certificate.pem", directory / "key.pem")
    files[0].write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    files[1].write_bytes(key.private_bytes(pem, *plain))
    files[1].chmod(0o600)
    return files


class MailServer:
    """It listens inside a `with`, and on the same port each time."""

    def __init__(self, **options):
        self.port, self._options = free_port(), options
        self.mails = []
        self.refusals = {}
        """For a recipient, the answer to give."""

    def __enter__(self):
        self._controller = Controller(
            self, "127.0.0.1", self.port, ready_timeout=60, **self._options
        )
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def subjects(self):
        return [mail["Subject"] for mail in self.mails]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        assert [mail["To"]] == envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"
