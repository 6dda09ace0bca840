"""What the proxy does with one HTTP request: sends it to a provider or an allowed host, or refuses it."""

import asyncio
import base64
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any
from urllib import request as urllib
from urllib.parse import quote, urljoin

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

from trysquare import limits
from trysquare.masking.stream import StreamMask
from trysquare.providers.proxy.policy import (
    ADDRESS,
    ClientCertificate,
    Policy,
    Route,
    Traffic,
    Uplink,
    browsing_tool_in,
)
from trysquare.providers.proxy.waiting import Journal, send_until_accepted
from trysquare.scenario.hosts import Host

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

LONGEST_HEADER = 64 * 1024
_CHUNK = 256 * 1024
_CONNECT_TIMEOUT = 60

_MOST_REFUSALS = 100
_LONGEST_REFUSAL = 4096
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
Headers = list[tuple[str, str]]
Spawn = Callable[[Coroutine[Any, Any, None]], None]
# These are about one connection, and not about the message.
_HOP_BY_HOP = {
    *("connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_LARGEST_REQUEST = 256 * limits.MIB


def session() -> aiohttp.ClientSession:
    """An HTTP client that adds nothing to a request, and waits for a reply for as long as the agent does."""
    return aiohttp.ClientSession(
        # A kept connection may be closed just as it is used again, and a paid request is never sent twice.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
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
    """Opens a plain stream of bytes to a host, through the operator's own proxy if they have one."""
    async with asyncio.timeout(_CONNECT_TIMEOUT):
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


def is_network_error(error: BaseException) -> bool:
    """Whether an agent with no proxy would have met it too. Any other error is the proxy's own."""
    return (
        isinstance(error, OSError | aiohttp.ClientError) and getattr(error, "errno", None) not in _EXHAUSTED
    )


class TrafficLog:
    """What the proxy notes about one sandbox while it serves it."""

    def __init__(self) -> None:
        self._refused: list[str] = []
        self._failure = ""

    def refuse(self, request: str) -> None:
        if len(self._refused) < _MOST_REFUSALS and request[:_LONGEST_REFUSAL] not in self._refused:
            self._refused.append(request[:_LONGEST_REFUSAL])

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or f"{type(error).__name__}: {error}"

    @contextmanager
    def tolerating_network_errors(self) -> Iterator[None]:
        """Lets a connection end quietly when the network breaks it."""
        try:
            yield
        except OSError as error:
            if not is_network_error(error):
                self.fail(error)

    def traffic(self) -> Traffic:
        return Traffic(self._refused, self._failure)


class Forwarder:
    """Answers the HTTP requests of one sandbox."""

    def __init__(
        self,
        policy: Policy,
        session: aiohttp.ClientSession,
        log: TrafficLog,
        spawn: Spawn,
        journal: Journal | None,
    ) -> None:
        self._journal = journal
        self._policy, self._session, self._log, self._spawn = policy, session, log, spawn

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._dispatch(request.clone(client_max_size=_LARGEST_REQUEST))
        except Exception as error:  # noqa: BLE001 (the attempt must learn of whatever went wrong here)
            if not is_network_error(error):
                self._log.fail(error)
            if request.writer.output_size and request.transport:
                request.transport.close()  # The agent must see a reply that was cut as cut.
            return _error(502, f"the connection to the server failed: {_reason(error)}")

    async def _dispatch(self, request: web.BaseRequest) -> web.StreamResponse:
        # A client that ignores NO_PROXY spells out the proxy's own address.
        target, _, query = request.raw_path.partition("?")
        if target.startswith(("/", f"{ADDRESS}/")):
            return await self._to_provider(request, target.removeprefix(ADDRESS), query)
        host = _host_in(request)
        if not host or not self._policy.allows(host):
            return self._refuse(f"{request.method} {target}")
        if request.method == hdrs.METH_CONNECT:
            return await self._tunnel(request, host)
        url, headers = URL(request.raw_path, encoded=True), _end_to_end(request.headers)
        uplink = Uplink({}, ()) if host.is_loopback else self._policy.uplink
        async with await self._send(request, url, headers, uplink) as reply:
            passed = _end_to_end(reply.headers)
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=passed)
            return await _stream(request, reply.content.iter_any(), response, StreamMask({}))

    async def _to_provider(self, request: web.BaseRequest, path: str, query: str) -> web.StreamResponse:
        route = _route_for(request, path, self._policy.routes)
        url = route.url_for(path) if route else None
        if not route or not url:
            return self._refuse(f"{request.method} {path}")
        if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
            return _error(426, "use HTTP, not a WebSocket")  # On this status, Codex does so at once.
        if self._policy.is_closed:
            tool = browsing_tool_in(await _body(request))
            if tool:
                return self._refuse(f"{request.method} {url} with the provider's tool {tool}")
        # The reply is searched for the key, so it is asked for plain, and unpacked if it comes compressed anyway.
        sent = [*_end_to_end(request.headers, "accept-encoding"), (hdrs.ACCEPT_ENCODING, "identity")]
        headers = [(name, route.with_real_keys(name, value)) for name, value in sent]
        target = URL(url + _query_with_real_keys(query, route), encoded=True)
        send = partial(self._send, request, target, headers, route.uplink, unpack=True)
        if not self._journal:
            async with await send() as reply:
                return await _pass_back(request, reply, reply.content.iter_any(), route)
        mask = route.mask_for_errors().mask_text
        async with send_until_accepted(await _body(request), send, self._journal, mask) as (reply, body):
            return await _pass_back(request, reply, body, route)

    async def _send(
        self, request: web.BaseRequest, url: URL, headers: Headers, uplink: Uplink, unpack: bool = False
    ) -> aiohttp.ClientResponse:
        proxy = operators_proxy(url.scheme, Host(url.raw_host or "", url.port), uplink)
        is_secure = "https" in (url.scheme, proxy and proxy.scheme)
        return await self._session.request(
            request.method,
            url,
            headers=headers,
            data=await _body(request) or None,
            allow_redirects=False,  # The agent may follow one itself, with its stand-in.
            auto_decompress=unpack,
            proxy=proxy,
            ssl=tls(uplink.authorities, uplink.certificate) if is_secure else True,
        )

    async def _tunnel(self, request: web.BaseRequest, host: Host) -> web.StreamResponse:
        """Takes the connection away from the HTTP server, since what follows on it is not HTTP."""
        server = await connect(host, self._policy.uplink)
        if transport := request.transport:
            self._spawn(self._splice(transport.get_extra_info("socket").dup(), server))
            transport.abort()
        return web.Response()

    async def _splice(self, client: socket.socket, server: Streams) -> None:
        with client, self._log.tolerating_network_errors():
            await splice(client, server, b"HTTP/1.1 200 Connection established\r\n\r\n")

    def _refuse(self, request: str) -> web.Response:
        self._log.refuse(request)
        return _error(403, f"this sandbox's network is closed, and it refused {request}")


def _route_for(request: web.BaseRequest, path: str, routes: Sequence[Route]) -> Route | None:
    """The route with the longest path that fits. Two providers may share an address, and then the key decides."""
    fitting = [route for route in routes if route.url_for(path)]
    fitting.sort(key=lambda route: len(route.path), reverse=True)
    sent = " ".join([request.raw_path, *request.headers.values()])
    for route in fitting:
        if any(key.stand_in in sent for key in route.keys):
            return route
    return fitting[0] if fitting else None


def _host_in(request: web.BaseRequest) -> Host | None:
    try:
        if request.method == hdrs.METH_CONNECT:
            host = Host.parse(request.raw_path)
            return host if host.port else None
        url = URL(request.raw_path, encoded=True)
        is_plain = url.scheme in ("http", "https") and "@" not in url.raw_authority
        return Host(Host.parse(url.raw_authority).name, url.port) if is_plain else None
    except ValueError:
        return None


async def _body(request: web.BaseRequest) -> bytes:
    if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and not request.content.at_eof():
        assert request.transport
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    return await request.read()


def _end_to_end(headers: Mapping[str, str], *without: str) -> Headers:
    dropped = {*_HOP_BY_HOP, *without}
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _query_with_real_keys(query: str, route: Route) -> str:
    parameters = []
    for parameter in query.split("&"):
        name, _, value = parameter.partition("=")
        real = route.with_real_keys(name, value)
        parameters.append(parameter if real == value else f"{name}={quote(real, safe='')}")
    return f"?{'&'.join(parameters)}" if query else ""


async def _pass_back(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, body: AsyncIterable[bytes], route: Route
) -> web.StreamResponse:
    """Passes on a provider's reply with no key in it. Even a stream that starts well may end in an error."""
    mask = route.mask_for_errors()
    if encoding := _unreadable_encoding(reply):
        return _error(502, f"the provider's reply is in an unknown encoding: {mask.mask_text(encoding)}")
    given = _end_to_end(reply.headers, "location", "content-length", "content-encoding")
    if location := reply.headers.get(hdrs.LOCATION):
        given.append((hdrs.LOCATION, _seen_from_inside(location, reply, route)))
    headers = [(mask.mask_text(name), mask.mask_text(value)) for name, value in given]
    response = web.StreamResponse(
        status=reply.status, reason=mask.mask_text(reply.reason or ""), headers=headers
    )
    if reply.status < 300:
        mask = route.mask_for_answer(await _body(request))
    return await _stream(request, body, response, mask)


def _unreadable_encoding(reply: aiohttp.ClientResponse) -> str | None:
    """Names an encoding that aiohttp leaves on the body, and that an agent might still undo."""
    content = ", ".join(reply.headers.getall(hdrs.CONTENT_ENCODING, ()))
    if content.lower() not in ("", "identity", "gzip", "deflate", "br", "zstd"):
        return content
    transfer = ", ".join(reply.headers.getall(hdrs.TRANSFER_ENCODING, ()))
    return None if transfer.lower() in ("", "identity", "chunked") else transfer


def _seen_from_inside(location: str, reply: aiohttp.ClientResponse, route: Route) -> str:
    url = urljoin(str(reply.url), location)
    return route.address + url.removeprefix(route.url) if url.startswith(f"{route.url}/") else url


async def _stream(
    request: web.BaseRequest, body: AsyncIterable[bytes], response: web.StreamResponse, mask: StreamMask
) -> web.StreamResponse:
    await response.prepare(request)
    async for chunk in body:
        await response.write(mask.feed(chunk))
    await response.write(mask.finish())
    return response


def _reason(error: Exception) -> str:
    """aiohttp's own words for these quote URLs, which may hold a key or a proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"your own proxy answered {error.status}"
    return str(error) if isinstance(error, aiohttp.ClientOSError | ConnectionError) else type(error).__name__


def _error(status: int, message: str) -> web.Response:
    """In the shape that providers use, so that agents show the message."""
    return web.json_response(
        {"type": "error", "error": {"type": "proxy_error", "message": message}}, status=status
    )
