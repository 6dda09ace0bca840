"""Servers on loopback that a test scripts, and the proxy's process."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

from trysquare.scenario.hosts import Host

KEY = "sk-made-up-0123456789abcdef"


class Server(ThreadingHTTPServer):
    """`answer(handler)` replies to each request, which is kept in `asked`."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.asked, self.answer = [], lambda asked: asked.reply(200, asked.body)
        self.host = Host("127.0.0.1", self.server_port)
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(self)
        self.server.answer(self)

    do_GET = do_CONNECT = do_POST

    def reply(self, status, body=b"", size=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": size or len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def process_of_the_proxy(launcher=None):
    """The one that this process, or that launcher, started last."""
    proxies = (
        each for each in psutil.Process(launcher).children() if "proxy.server" in " ".join(each.cmdline())
    )
    return max(proxies, key=psutil.Process.create_time)
