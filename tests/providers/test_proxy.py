"""The proxy's own process, between a client and servers that the test starts on loopback."""

import hashlib
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import psutil
import pytest

from tests.agents.gateway import Authority, Gateway
from tests.lab import wait_until
from tests.providers.servers import KEY, process_of_the_proxy
from trysquare.errors import Refusal
from trysquare.providers.proxy.policy import PORT, Route, Uplink, browsing_tool_in
from trysquare.scenario.hosts import Host

MIB = 1024 * 1024


def test_the_key_replaces_its_stand_in_only_where_a_key_travels(sandbox, route, server):
    stand_in = route.stand_in(KEY)
    with sandbox(route) as inside:
        inside.ask(
            f"{route.path}/a%2Fb?x={stand_in}", stand_in, Authorization=f"Bearer {stand_in}", Version=stand_in
        )
    (asked,) = server.asked
    assert asked.headers["Authorization"] == f"Bearer {KEY}"
    assert asked.headers["Host"] == str(server.host)
    assert asked.headers["Version"] == asked.body.decode() == stand_in
    assert asked.path == f"/v1/a%2Fb?x={stand_in}"


def test_a_stand_in_is_good_for_one_attempt(sandbox, route, server):
    earlier, later = route.stand_in(KEY), Route(route.url, route.uplink)
    later.stand_in(KEY)
    with sandbox(route) as first:
        first.ask(route.path, Authorization=earlier)
    with pytest.raises(ConnectionRefusedError):
        first.ask(route.path, Authorization=earlier)
    with sandbox(later) as second:
        second.ask(route.path, Authorization=earlier)
    assert [asked.headers["Authorization"] for asked in server.asked] == [KEY, earlier]


def test_two_providers_at_one_address_each_get_their_own_key(sandbox, route, server):
    twin = Route(route.url, route.uplink)
    stand_ins = route.stand_in(KEY), twin.stand_in(f"{KEY}-twin")
    with sandbox(route, twin) as inside:
        for stand_in in stand_ins:
            inside.ask(route.path, Authorization=stand_in)
    assert [asked.headers["Authorization"] for asked in server.asked] == [KEY, f"{KEY}-twin"]


def test_the_key_follows_no_redirect_and_goes_to_no_allowed_host(sandbox, route, server, other):
    server.answer = lambda asked: asked.reply(307, Location=f"{other.url}/moved")
    stand_in = route.stand_in(KEY)
    with sandbox(route, allow=[other.host]) as inside:
        moved = inside.ask(route.path, Authorization=stand_in)
        assert (moved.status, other.asked) == (307, [])
        assert inside.ask(moved.headers["Location"], Authorization=stand_in).status == 200
    assert other.asked[0].headers["Authorization"] == stand_in


def test_a_redirect_within_the_provider_leads_back_through_the_proxy(sandbox, route, server):
    server.answer = lambda asked: asked.reply(307, Location="/v1/moved/")
    with sandbox(route) as inside:
        assert inside.ask(f"{route.path}/moved").headers["Location"] == f"{route.address}/moved/"


@pytest.mark.parametrize("rest", ["0/files", "/../admin", "/%2e%2e/admin"])
def test_the_rest_of_the_providers_host_is_refused(sandbox, route, server, rest):
    with sandbox(route) as inside:
        assert inside.ask(route.path + rest).status == 403
    assert server.asked == []
    assert inside.service.traffic.refused == [f"GET {route.path}{rest}"]


def test_an_error_passes_unchanged_but_for_the_key_that_it_quotes(sandbox, route, server):
    server.answer = lambda asked: asked.reply(
        429, f"Slow down, {KEY} \xff".encode("latin-1"), Retry_After="17"
    )
    stand_in = route.stand_in(KEY)
    with sandbox(route) as inside:
        reply = inside.ask(route.path, "{}", Authorization=stand_in)
    assert (reply.status, reply.headers["Retry-After"]) == (429, "17")
    assert reply.body == f"Slow down, {stand_in} \xff".encode("latin-1")
    assert len(server.asked) == 1


def test_a_reply_is_passed_on_as_it_comes_and_a_cut_one_shows_as_cut(sandbox, route, server):
    was_read = threading.Event()
    server.answer = lambda asked: (asked.reply(200, b"first", size=100), was_read.wait(60))
    with sandbox(route) as inside, inside.open(route.path) as reply:
        assert reply.read(5) == b"first"
        was_read.set()
        with pytest.raises(IncompleteRead):
            reply.read()
    assert inside.service.traffic.failure == ""


def test_a_request_that_the_agent_drops_is_dropped_at_the_provider(sandbox, route, server):
    ends = []
    server.answer = lambda asked: (asked.reply(200, b"first", size=100), ends.append(asked.rfile.read()))
    with sandbox(route) as inside:
        with inside.open(route.path) as reply:
            reply.read(5)
        wait_until(lambda: ends == [b""])


def test_a_provider_that_is_down_is_not_the_proxys_failure(sandbox):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        route = Route(f"http://127.0.0.1:{unheard.getsockname()[1]}", Uplink.of())
        with sandbox(route) as inside:
            assert inside.ask(route.path).status == 502
    assert inside.service.traffic.failure == ""


def test_a_provider_whose_certificate_is_not_trusted_gets_no_key(sandbox, home):
    authority = Authority(home / "certificates")
    with Gateway() as gateway:
        gateway.tls = authority.context()
        route = Route(gateway.secure_url, Uplink.of({"HTTPS_PROXY": gateway.url}))
        with sandbox(route) as inside:
            reply = inside.ask(f"{route.path}/messages", "{}", Authorization=route.stand_in(KEY))
    assert reply.status == 502
    assert b"certificate verify failed" in reply.body
    assert gateway.requests == []


def test_a_tunnel_opens_to_an_allowed_host_alone(sandbox, server, other):
    with sandbox(allow=[Host("localhost", server.server_port)]) as inside:
        assert inside.ask(str(other.host), method="CONNECT").status == 403
        assert inside.ask(f"{other.url}/page?secret=1").status == 403
        with closing(HTTPConnection(inside.address, PORT)) as connection:
            connection.set_tunnel("127.0.0.1", server.server_port)
            connection.request("POST", "/", b"x" * MIB)
            assert connection.getresponse().read() == b"x" * MIB
    assert other.asked == []
    assert inside.service.traffic.refused == [f"CONNECT {other.host}", f"GET {other.url}/page"]


def test_an_allowed_host_is_reached_through_the_operators_proxy(sandbox, server, monkeypatch):
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"me:p%40ss@{server.host}")
    with sandbox(allow=[Host("packages.invalid")]) as inside:
        assert inside.ask("http://packages.invalid/simple").status == 200
        with inside.open("packages.invalid:443", method="CONNECT") as reply:
            assert reply.status == 200
    assert [asked.path for asked in server.asked] == [
        "http://packages.invalid/simple",
        "packages.invalid:443",
    ]
    assert {asked.headers["Proxy-Authorization"] for asked in server.asked} == {"Basic bWU6cEBzcw=="}


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(Refusal, match="a socks5 proxy"):
        Uplink.of({"ALL_PROXY": "socks5://127.0.0.1:1"})


def test_a_request_for_the_providers_search_is_refused(sandbox, route, server):
    with sandbox(route) as inside:
        assert inside.ask(route.path, json.dumps({"tools": [{"type": "web_search_20250305"}]})).status == 403
    assert server.asked == []
    assert "web_search_20250305" in inside.service.traffic.refused[0]


@pytest.mark.parametrize(
    ("request_body", "tool"),
    [
        ({"tools": [{"googleSearch": {}}]}, "googleSearch"),
        ({"tools": [{"type": "mcp", "server_url": "x"}]}, "mcp"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}, "web_search"),
        ({"input": ["hello", {"additional_tools": [{"type": "web_search"}]}]}, "web_search"),
        ({"input": [{"type": "tool_search_output", "tools": [{"type": "mcp"}]}]}, "mcp"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}, "web_search"),
        ({"tools": [{"type": "openrouter:browser_use"}]}, "openrouter:browser_use"),
        ({"plugins": [{"id": "response-healing"}, {"id": "web"}]}, "web"),
        ({"plugins": [{"id": "web-fetch"}]}, "web-fetch"),
        ({"model": "openai/gpt-5:online"}, "openai/gpt-5:online"),
        ({"plugins": [{"id": "web", "enabled": False}, {"id": "context-compression"}]}, None),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "function", "name": "mcp"}]}]}, None),
        ({"input": [{"type": "web_search_call"}], "model": "qwen3:free"}, None),
        ({"tools": [{"name": "web_search", "input_schema": {}}]}, None),
        ({"tools": [{"type": "function", "function": {"name": "web_fetch"}}], "mcp_servers": []}, None),
        ({"tools": None, "messages": ['{"type": "web_search"}']}, None),
        ([], None),
    ],
)
def test_only_a_tool_that_runs_at_the_provider_counts_as_browsing(request_body, tool):
    assert browsing_tool_in(json.dumps(request_body).encode()) == tool


def test_sixty_sandboxes_at_once_lose_no_request(sandbox, server):
    all_here = threading.Barrier(60, timeout=60)
    server.answer = lambda asked: (
        all_here.wait(),
        asked.reply(200, asked.headers["Authorization"].encode() + asked.body),
    )

    def converse(number):
        route = Route(server.url, Uplink.of())
        stand_in = route.stand_in(f"key-{number}")
        with sandbox(route) as inside:
            return [
                inside.ask(route.path, f"/{turn}", Authorization=stand_in).body.decode() for turn in range(5)
            ]

    with ThreadPoolExecutor(60) as pool:
        heard = list(pool.map(converse, range(60)))
    assert heard == [[f"key-{number}/{turn}" for turn in range(5)] for number in range(60)]


def test_a_large_reply_to_a_slower_reader_passes_in_bounded_memory(sandbox, route, server, request):
    mebibytes, block = request.config.getoption("--reply-mib"), os.urandom(MIB)

    def answer(asked):
        asked.reply(200, size=mebibytes * MIB)
        for _ in range(mebibytes):
            asked.wfile.write(block)

    with sandbox(route) as inside:
        inside.ask(route.path)
        server.answer, process = answer, process_of_the_proxy()
        before, sizes, digests = process.memory_info().rss, [], []
        with inside.open(route.path) as reply:
            while chunk := reply.read(MIB):
                digests.append(hashlib.sha512(chunk).digest())
                sizes.append(process.memory_info().rss)
    assert digests == [hashlib.sha512(block).digest()] * mebibytes
    assert max(sizes) - before < 16 * MIB


def test_a_proxy_that_dies_is_a_failure_and_the_next_sandbox_gets_a_new_one(sandbox, route):
    with sandbox(route) as inside:
        inside.ask(route.path)
        (process := process_of_the_proxy()).kill()
        # It shows as a zombie before its other threads have ended.
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)
    assert "its process ended" in inside.service.traffic.failure
    with sandbox(route) as inside:
        assert inside.ask(route.path).status == 200
    assert inside.service.traffic.failure == ""
