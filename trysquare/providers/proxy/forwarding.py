"""What the proxy does with one HTTP request: sends it to a provider or an allowed host, or refuses it."""

import socket
from collections.abc import AsyncIterable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urljoin

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

from trysquare import limits
from trysquare.masking.stream import StreamMask
from trysquare.providers.proxy import outbound
from trysquare.providers.proxy.browsing import browsing_tool_in
from trysquare.providers.proxy.log import TrafficLog, is_network_error
from trysquare.providers.proxy.policy import ADDRESS, Policy, Route
from trysquare.providers.proxy.uplink import Uplink
from trysquare.providers.proxy.waiting import Journal, admitted
from trysquare.scenario.hosts import Host

Headers = list[tuple[str, str]]
Spawn = Callable[[Coroutine[Any, Any, None]], None]

# These are about one connection, and not about the message.
_HOP_BY_HOP = {
    *("connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_LARGEST_REQUEST = 256 * limits.MIB


class Forwarder:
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
        routes = sorted(self._policy.routes, key=lambda each: len(each.path), reverse=True)
        if not (route := _route_for(request, path, routes)) or not (url := route.url_for(path)):
            return self._refuse(f"{request.method} {path}")
        if hdrs.UPGRADE in request.headers and request.headers[hdrs.UPGRADE].lower() == "websocket":
            return _error(426, "use HTTP, not a WebSocket")  # On this status, Codex does so at once.
        if self._policy.is_closed and (tool := browsing_tool_in(await _body(request))):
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
        async with admitted(await _body(request), send, self._journal, mask) as (reply, body):
            return await _pass_back(request, reply, body, route)

    async def _send(
        self, request: web.BaseRequest, url: URL, headers: Headers, uplink: Uplink, unpack: bool = False
    ) -> aiohttp.ClientResponse:
        proxy = outbound.operators_proxy(url.scheme, Host(url.raw_host or "", url.port), uplink)
        is_secure = "https" in (url.scheme, proxy and proxy.scheme)
        return await self._session.request(
            request.method,
            url,
            headers=headers,
            data=await _body(request) or None,
            allow_redirects=False,  # The agent may follow one itself, with its stand-in.
            auto_decompress=unpack,
            proxy=proxy,
            ssl=outbound.tls(uplink.authorities, uplink.certificate) if is_secure else True,
        )

    async def _tunnel(self, request: web.BaseRequest, host: Host) -> web.StreamResponse:
        """Takes the connection away from the HTTP server, since what follows on it is not HTTP."""
        server = await outbound.connect(host, self._policy.uplink)
        if transport := request.transport:
            self._spawn(self._splice(transport.get_extra_info("socket").dup(), server))
            transport.abort()
        return web.Response()

    async def _splice(self, client: socket.socket, server: outbound.Streams) -> None:
        with client, self._log.tolerating_network_errors():
            await outbound.splice(client, server, b"HTTP/1.1 200 Connection established\r\n\r\n")

    def _refuse(self, request: str) -> web.Response:
        self._log.refuse(request)
        return _error(403, f"this sandbox's network is closed, and it refused {request}")


def _route_for(request: web.BaseRequest, path: str, routes: list[Route]) -> Route | None:
    """Two providers may share an address, each with its own key."""
    fitting = [route for route in routes if route.url_for(path)]
    sent = " ".join([request.raw_path, *request.headers.values()])
    keyed = [route for route in fitting if any(key.stand_in in sent for key in route.keys)]
    return next(iter(keyed or fitting), None)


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
    return [(name, value) for name, value in headers.items() if name.lower() not in {*_HOP_BY_HOP, *without}]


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
