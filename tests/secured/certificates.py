"""An authority, and key stores in every format, made when the tests run."""

import datetime
import ipaddress
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12
from harness.support import LOOPBACK

STORE_PASSWORD = "store-pw-81c3"
KEY_PASSWORD = "key-pw-5e07"


@dataclass
class Party:
    """A key and its certificate. Each property is the path of a file, written on first use."""

    folder: Path
    name: str
    issuer: "Party | None" = None
    is_authority: bool = False

    def __post_init__(self) -> None:
        self.private_key = rsa.generate_private_key(65537, 2048)
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, self.name)])
        signer = self.issuer or self
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        # No DNS name, so that `localhost` is the wrong name for a server.
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
        self.certificate = (
            x509.CertificateBuilder(signer.subject, self.subject, self.private_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.BasicConstraints(self.is_authority, None), critical=True)
            .add_extension(names, critical=False)
            .sign(signer.private_key, hashes.SHA256())
        )

    def issue(self, name: str, is_authority: bool = False) -> "Party":
        return Party(self.folder, name, self, is_authority)

    @property
    def chain(self) -> list[x509.Certificate]:
        """Up to the root, which is left out."""
        above = self.issuer.chain if self.issuer and self.issuer.issuer else []
        return [self.certificate, *above]

    @cached_property
    def pem(self) -> str:
        return self._write("crt", b"".join(one.public_bytes(Encoding.PEM) for one in self.chain))

    @cached_property
    def key(self) -> str:
        return self._write("key", self._key_pem(serialization.NoEncryption()))

    @cached_property
    def pem_store(self) -> str:
        """The key under `KEY_PASSWORD`, then the chain."""
        key = self._key_pem(serialization.BestAvailableEncryption(KEY_PASSWORD.encode()))
        return self._write("store.pem", key + Path(self.pem).read_bytes())

    @cached_property
    def pkcs12(self) -> str:
        lock = serialization.BestAvailableEncryption(STORE_PASSWORD.encode())
        store = pkcs12.serialize_key_and_certificates(
            b"me", self.private_key, self.certificate, self.chain[1:], lock
        )
        return self._write("p12", store)

    @cached_property
    def jks(self) -> str:
        """Its key has a password of its own, `KEY_PASSWORD`."""
        path = str(self.folder / f"{self.name}.jks")
        _keytool(
            *("-importkeystore", "-srckeystore", self.pkcs12, "-srcstorepass", STORE_PASSWORD),
            *("-destkeystore", path, "-deststoretype", "JKS", "-deststorepass", STORE_PASSWORD),
            *("-srcalias", "me", "-destkeypass", KEY_PASSWORD),
        )
        return path

    def trust_store(self, kind: str, legacy: bool = False) -> str:
        """With `legacy`, PKCS12 is encrypted with RC2, as Java 8 did."""
        path = self.folder / f"{self.name}-trust-{legacy}.{kind.lower()}"
        if not path.exists():
            _keytool(
                *(["-J-Dkeystore.pkcs12.legacy"] if legacy else []),
                *("-importcert", "-file", self.pem, "-keystore", str(path)),
                *("-storetype", kind, "-storepass", STORE_PASSWORD),
            )
        return str(path)

    def _key_pem(self, lock: serialization.KeySerializationEncryption) -> bytes:
        return self.private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, lock)

    def _write(self, suffix: str, contents: bytes) -> str:
        path = self.folder / f"{self.name}.{suffix}"
        path.write_bytes(contents)
        return str(path)


def _keytool(*arguments: str) -> None:
    subprocess.run(["keytool", *arguments, "-noprompt"], check=True, capture_output=True)
