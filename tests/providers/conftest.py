import os
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count

import pytest

from tests.providers.servers import Server
from trysquare.providers.proxy.client import Proxy
from trysquare.providers.proxy.policy import PORT, Policy, Route, Uplink

NUMBERS = count(2)


@pytest.fixture(scope="module")
def proxy():
    with closing(Proxy()) as shared:
        yield shared


@pytest.fixture
def route(server):
    return Route(f"{server.url}/v1", Uplink.of())


class Inside:
    """A sandbox's side of the proxy. With no network of its own here, it has a loopback address of its own."""

    def __init__(self, address, service):
        self.address, self.service = address, service

    @contextmanager
    def open(self, target, body=None, method=None, **headers):
        with closing(HTTPConnection(self.address, PORT, timeout=60)) as connection:
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method or ("POST" if body else "GET"), target, body, headers)
            with connection.getresponse() as reply:
                yield reply

    def ask(self, *words, **headers):
        with self.open(*words, **headers) as reply:
            reply.body = reply.read()
            return reply


@pytest.fixture
def sandbox(proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.

    @contextmanager
    def served(*routes, allow=()):
        number = next(NUMBERS)
        address = f"127.{os.getpid() // 256 % 256}.{os.getpid() % 256}.{number}"
        with proxy.serving(Policy(routes, allow, Uplink.of()), f"socket{number}") as service:
            with (
                socket.create_server((address, PORT), backlog=1024) as port,
                socket.socket(socket.AF_UNIX) as door,
            ):
                door.connect(f"socket{number}")
                socket.send_fds(door, [b"+"], [port.fileno()])
            yield Inside(address, service)

    return served


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture
def other():
    with Server() as started:
        yield started
