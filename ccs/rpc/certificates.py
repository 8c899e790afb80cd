"""The island's certificate authority, and what it signs. All keys and certificates are PEM."""

import hashlib
import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ccs.model.errors import InvalidInput, Unauthenticated
from ccs.rpc.channels import HEAD_NAME

_PEM = serialization.Encoding.PEM
_AUTHORITY_LIFETIME = timedelta(days=30 * 365)
_CLOCK_SKEW = timedelta(days=1)


def new_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def new_authority(key: bytes) -> bytes:
    private = _private(key)
    public = private.public_key()
    name = _named(f"ccs island {_fingerprint(public)[:16]}")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = (
        _draft(name, name, public, _AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)  # The key may only sign certificates and CRLs.
    )
    return builder.sign(private, hashes.SHA256()).public_bytes(_PEM)


def new_request(name: str, key: bytes) -> bytes:
    """Make a certificate request, which proves possession of the key without showing it."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(_named(name))
    return builder.sign(_private(key), hashes.SHA256()).public_bytes(_PEM)


def requester(request: bytes) -> tuple[str, str]:
    """Return the name that a certificate request asks for, and its key's fingerprint."""
    try:
        parsed = x509.load_pem_x509_csr(request)
        key = parsed.public_key()
        if parsed.is_signature_valid and isinstance(key, ec.EllipticCurvePublicKey):
            return _name_in(parsed.subject), _fingerprint(key)
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise InvalidInput("This is no request for a certificate, as `ccs agent join` makes one.")


class Authority:
    def __init__(self, certificate: bytes, key: bytes) -> None:
        self._name = x509.load_pem_x509_certificate(certificate).subject
        self._key = _private(key)

    def for_host(self, request: bytes, seconds: int) -> bytes:
        """Sign a client certificate, with which a host can dial a head but not pose as one."""
        parsed = x509.load_pem_x509_csr(request)
        name, lifetime = _named(_name_in(parsed.subject)), timedelta(seconds=seconds)
        draft = _draft(name, self._name, parsed.public_key(), lifetime)
        return self._sign(draft, ExtendedKeyUsageOID.CLIENT_AUTH)

    def for_server(self, key: bytes, addresses: Iterable[str]) -> bytes:
        """Sign a long-lived server certificate. A head has the authority's key anyway."""
        public = _private(key).public_key()
        names = x509.SubjectAlternativeName(map(_alternative, (HEAD_NAME, *addresses)))
        draft = _draft(_named(HEAD_NAME), self._name, public, _AUTHORITY_LIFETIME)
        return self._sign(draft.add_extension(names, False), ExtendedKeyUsageOID.SERVER_AUTH)

    def _sign(self, draft: x509.CertificateBuilder, purpose: x509.ObjectIdentifier) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(issuer, critical=False)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def verified(certificate: bytes, authority: bytes) -> tuple[str, str]:
    """Check a certificate's signature and dates, and return its name and key fingerprint."""
    try:
        parsed = _parsed(certificate)
        parsed.verify_directly_issued_by(_parsed(authority))
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        raise Unauthenticated("This host's certificate is not from this island.") from None
    name = _name_in(parsed.subject)
    if not parsed.not_valid_before_utc <= datetime.now(UTC) <= parsed.not_valid_after_utc:
        raise Unauthenticated(
            f"The certificate of {name} is out of date. Its agent renews it: is that running?"
        )
    return name, _fingerprint(parsed.public_key())


def holder_of(certificate: bytes) -> tuple[str, str]:
    """Return the name and key fingerprint in a trusted certificate, without checking it."""
    parsed = _parsed(certificate)
    return _name_in(parsed.subject), _fingerprint(parsed.public_key())


def name_of(certificate: bytes) -> str:
    return holder_of(certificate)[0]


def fingerprint_of(certificate: bytes) -> str:
    return _parsed(certificate).fingerprint(hashes.SHA256()).hex()


def seconds_to_renewal(certificate: bytes) -> float:
    """Return the time until renewal, which is due at half of the certificate's life."""
    parsed = _parsed(certificate)
    issued = parsed.not_valid_before_utc + _CLOCK_SKEW
    return (issued + (parsed.not_valid_after_utc - issued) / 2 - datetime.now(UTC)).total_seconds()


def _draft(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + lifetime
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _parsed(certificate: bytes) -> x509.Certificate:
    if certificate.startswith(b"-----"):
        return x509.load_pem_x509_certificate(certificate)
    return x509.load_der_x509_certificate(certificate)


def _private(key: bytes) -> ec.EllipticCurvePrivateKey:
    private = serialization.load_pem_private_key(key, None)
    assert isinstance(private, ec.EllipticCurvePrivateKey)
    return private


def _fingerprint(key: CertificatePublicKeyTypes) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.sha256(key.public_bytes(serialization.Encoding.DER, form)).hexdigest()


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _name_in(subject: x509.Name) -> str:
    (attribute,) = subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(attribute.value)


def _alternative(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)
