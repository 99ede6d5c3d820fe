"""A cluster's keys and certificates.

`ClusterKeys` is made once and kept encrypted beside the record. Each node's keys derive from its seed and
the node's name, so they are settled as soon as the name is recorded, and growing a cluster adds no secret.
"""

import base64
import hmac
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, x25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controller.redaction import conceal

AUTHORITY_LIFETIME = timedelta(days=30 * 365)
CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class KeyPair:
    public: str  # for an authority or a client, the certificate
    private: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ClusterKeys:
    seed: str = field(repr=False)
    kubernetes_ca: KeyPair
    etcd_ca: KeyPair
    front_proxy_ca: KeyPair
    service_account: KeyPair

    def login_key(self) -> KeyPair:
        """The controller's SSH key for dynamic nodes."""
        return _ssh_pair(self._derive("login"))

    def host_key(self, node: str) -> KeyPair:
        """A dynamic node's SSH host key, which the controller thus knows before the machine exists."""
        return _ssh_pair(self._derive(f"host {node}"))

    def wireguard_key(self, node: str) -> KeyPair:
        private = self._derive(f"wireguard {node}")
        public = x25519.X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()
        return KeyPair(_base64(public), _base64(private))

    def encryption_key(self) -> str:
        """For Kubernetes Secrets at rest."""
        key = _base64(self._derive("encryption"))
        conceal(key)
        return key

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(bytes.fromhex(self.seed), purpose.encode(), "sha256")


def new_cluster_keys() -> ClusterKeys:
    account = ec.generate_private_key(ec.SECP256R1())
    account_public = account.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return ClusterKeys(
        seed=secrets.token_hex(32),
        kubernetes_ca=_authority("kubernetes"),
        etcd_ca=_authority("etcd-ca"),
        front_proxy_ca=_authority("front-proxy-ca"),
        service_account=KeyPair(account_public.decode(), _pem(account)),
    )


def client_certificate(authority: KeyPair, user: str, group: str, lifetime: timedelta) -> KeyPair:
    signer = serialization.load_pem_private_key(authority.private.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name(
        [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group), x509.NameAttribute(NameOID.COMMON_NAME, user)]
    )
    certificate = (
        _certificate(subject, key, lifetime)
        .issuer_name(x509.load_pem_x509_certificate(authority.public.encode()).subject)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM).decode(), _pem(key))


def _authority(name: str) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _certificate(subject, key, AUTHORITY_LIFETIME)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM).decode(), _pem(key))


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SKEW,
        not_valid_after=now + lifetime,
    )


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _ssh_pair(seed: bytes) -> KeyPair:
    """The private text differs from call to call (the format holds a random number); the key does not."""
    key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return KeyPair(public.decode(), private.decode())


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
