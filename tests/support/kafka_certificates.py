"""A throwaway certificate authority."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    def __init__(self, directory, name="test-ca"):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._name = _subject(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.ca_file = self._sign(
            name,
            self._key,
            (x509.BasicConstraints(ca=True, path_length=0), True),
            (signs_certificates, True),
            (x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()), False),
        )

    def issue(self, name, host="127.0.0.1"):
        """The files of a certificate for `CN=name` at `host`, and of its key."""
        place = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        key_file = self.directory / f"{name}.key"
        key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        cert_file = self._sign(
            name,
            key,
            (x509.SubjectAlternativeName([place]), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        )
        return cert_file, str(key_file)

    def _sign(self, name, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, _subject(name), key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        file = self.directory / f"{name}.pem"
        file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return str(file)


def _subject(name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
