"""The proxy's connections to the outside, through the operator's own proxy if they have one."""

import asyncio
import base64
import os
import socket
import ssl
from contextlib import closing
from functools import cache
from urllib import request as urllib

import aiohttp
from yarl import URL

from trysquare.providers.proxy.uplink import ClientCertificate, Uplink
from trysquare.scenario.hosts import Host

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

LONGEST_HEADER = 64 * 1024
_CHUNK = 256 * 1024
_CONNECTING = 60


def session() -> aiohttp.ClientSession:
    """It adds nothing to a request, and waits for a reply for as long as the agent does."""
    return aiohttp.ClientSession(
        # A kept connection may be closed just as it is used again, and a paid request is never sent twice.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECTING),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    )


def operators_proxy(scheme: str, host: Host, uplink: Uplink) -> URL | None:
    is_exempt = urllib.proxy_bypass_environment(str(host), dict(uplink.proxies))  # type: ignore[attr-defined]
    return None if is_exempt or scheme not in uplink.proxies else URL(uplink.proxies[scheme])


@cache
def tls(authorities: tuple[str, ...], certificate: ClientCertificate | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Many a company's authority lacks the extensions that this asks for, and the agents accept it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path in authorities:
        if os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    if certificate:
        context.load_cert_chain(certificate.file, certificate.key, certificate.passphrase or "")
    return context


async def connect(host: Host, uplink: Uplink) -> Streams:
    """A plain stream of bytes to a host."""
    async with asyncio.timeout(_CONNECTING):
        if host.is_loopback:
            # A server may listen on IPv4 alone, or on IPv6 alone.
            name = "localhost" if Host("localhost").covers(host) else host.name
            return await asyncio.open_connection(name, host.port)
        if proxy := operators_proxy("https", host, uplink):
            return await _tunnel_through(proxy, host, uplink)
        return await asyncio.open_connection(host.name, host.port)


async def _tunnel_through(proxy: URL, host: Host, uplink: Uplink) -> Streams:
    secure = tls(uplink.authorities) if proxy.scheme == "https" else None
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=secure)
    head = f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n"
    if proxy.user:
        login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        head += f"Proxy-Authorization: Basic {login}\r\n"
    writer.write(f"{head}\r\n".encode())
    status = await reader.readline()
    while (await reader.readline()).strip():
        pass
    if status.split()[1:2] != [b"200"]:
        writer.close()
        raise ConnectionRefusedError(f"your own proxy answered {status.decode('latin-1').strip()}")
    return reader, writer


async def splice(client: socket.socket, server: Streams, greeting: bytes = b"") -> None:
    """Passes bytes both ways until both sides have ended, or one breaks."""
    with closing(server[1]):
        reader, writer = await asyncio.open_connection(sock=client.dup())
        with closing(writer):
            writer.write(greeting)
            await asyncio.gather(_pump(reader, server[1]), _pump(server[0], writer))


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK):
        writer.write(chunk)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()
