"""Authorities and certificates, made by the real openssl."""

import subprocess
from typing import NamedTuple

from tests.support import program


class Pair(NamedTuple):
    cert: str
    key: str


class Authority:
    def __init__(self, folder, name):
        self._folder = folder
        self.cert, self.key = self._make(name, "-x509", "-days", "2")

    def issue(self, name, names="DNS:localhost,IP:127.0.0.1", days=2):
        request, key = self._make(name)
        extensions, cert = self._folder / f"{name}.ext", str(self._folder / f"{name}.crt")
        extensions.write_text(f"subjectAltName={names}\n")
        signer = ["-CA", self.cert, "-CAkey", self.key, "-CAcreateserial"]
        _openssl(
            "x509",
            "-req",
            "-in",
            request,
            *signer,
            "-days",
            days,
            "-extfile",
            extensions,
            "-out",
            cert,
        )
        return Pair(cert, key)

    def _make(self, name, *flags):
        out, key = str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key")
        new = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        _openssl("req", *new, "-subj", f"/CN={name}", "-keyout", key, "-out", out, *flags)
        return out, key


def _openssl(*words):
    subprocess.run([program("openssl"), *map(str, words)], check=True, capture_output=True)


class Pki:
    def __init__(self, folder):
        ours, theirs = Authority(folder, "ours"), Authority(folder, "theirs")
        self.ca, self.other_ca = ours.cert, theirs.cert
        self.server, self.client = ours.issue("server"), ours.issue("client")
        self.misnamed = ours.issue("misnamed", "DNS:elsewhere.invalid")
        self.expired = ours.issue("expired", days=0)
        self.stranger = theirs.issue("stranger")

    def flags(self, pair=None, mutual=False):
        cert, key = pair or self.server
        return ["--tls-cert", cert, "--tls-key", key, *(["--tls-client-ca", self.ca] * mutual)]

    def options(self, pair=None):
        cert, key = pair or self.client
        return {"tls_ca": self.ca, "tls_cert": cert, "tls_key": key}
