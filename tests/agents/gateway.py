"""A company's network on loopback: TLS from a private authority, and a proxy. Neither forwards anything."""

import json
import ssl
import subprocess
import time
from urllib.parse import parse_qsl

from tests.provider import Handler, Provider


class Authority:
    """Signs one certificate, which serves the server and its clients."""

    def __init__(self, folder, *hosts):
        folder.mkdir()
        self.ca, self.certificate, self.key = (str(folder / f"{n}.pem") for n in ("ca", "certificate", "key"))
        names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in hosts)])
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for words in (
            "-subj /CN=Authority -keyout ca.key -out ca.pem",
            "-subj /CN=Leaf -keyout key.pem -out certificate.pem -CA ca.pem -CAkey ca.key "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
        ):
            subprocess.run(f"{new} {words}".split(), cwd=folder, check=True, capture_output=True)

    def context(self, clients=ssl.CERT_NONE):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self.certificate, self.key)
        context.verify_mode = clients
        return context


class Gateway(Provider):
    """A `Provider` that also answers inside a proxy's tunnel, and whose refresh tokens serve once."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Tunnel
        # Its own port speaks no TLS, so this address answers only through the tunnel.
        self.secure_url = self.url.replace("http:", "https:")
        self.tls, self.refreshed = None, []

    def handle_error(self, *_):
        """A client that refuses the certificate is the test's to report."""


class Tunnel(Handler):
    def do_CONNECT(self):
        if not self.server.tls:
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inside:
            Tunnel(inside, self.client_address, self.server)
        return None

    def do_POST(self):
        if not self.path.endswith("/token"):
            return super().do_POST()
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        token = (json.loads(body) if body.startswith("{") else dict(parse_qsl(body)))["refresh_token"]
        with self.server.lock:
            spent = token in self.server.refreshed
            self.server.refreshed.append(token)
        # Slow enough for runs that start together to meet here.
        time.sleep(2)
        if spent:
            return self.send(401, "application/json", '{"error": {"code": "refresh_token_reused"}}')
        return self.send(200, "application/json", json.dumps(self.server.renewal))
