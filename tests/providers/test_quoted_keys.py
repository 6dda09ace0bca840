"""A provider that quotes the key never shows it to the agent, and the model's own words pass unchanged."""

import base64
import gzip
import json
import random
import re
import string
import threading
import zlib
from urllib.parse import quote

import pytest

KEY = "made-up/0123456789+abcdef012345678=="
SPELLINGS = {
    "plain": KEY,
    "slash": KEY.replace("/", r"\/"),
    "json": "".join(f"\\u{ord(character):04X}" for character in KEY),
    "json in json": KEY.replace("+", r"\\u002b"),
    "url": quote(KEY, safe=""),
    "html": KEY.replace("=", "&#61;"),
    "base64": base64.b64encode(KEY.encode()).decode(),
}


def error_event(quoted):
    return f'data: {{"error": {{"message": "Bad key {quoted}"}}}}\n\n'.encode()


@pytest.mark.parametrize("status", [200, 401])
def test_a_key_is_replaced_however_it_is_spelled(sandbox, route, server, status):
    server.answer = lambda asked: asked.reply(status, b"".join(map(error_event, SPELLINGS.values())))
    stand_in = route.stand_in(KEY)
    with sandbox(route) as inside:
        assert inside.ask(route.path).body == error_event(stand_in) * len(SPELLINGS)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_is_replaced_wherever_the_reply_is_cut(route, spelling):
    stand_in, sent = route.stand_in(KEY), error_event(SPELLINGS[spelling])
    cuts = [[sent[:at], sent[at:]] for at in range(len(sent))]
    byte_by_byte = [bytes([byte]) for byte in sent]
    for pieces in [*cuts, byte_by_byte]:
        mask = route.mask_for_answer(b"")
        assert b"".join(map(mask.feed, pieces)) == error_event(stand_in)


def test_a_key_that_is_quoted_in_two_events_is_never_whole(route):
    route.stand_in(KEY)
    for at in range(len(KEY)):
        heard = route.mask_for_answer(b"").mask_text(f"data: {KEY[:at]}\n\ndata: {KEY[at:]}\n\n")
        assert max(KEY[:at], KEY[at:], key=len) not in heard


def events_of(text, size):
    deltas = [{"type": "text_delta", "text": text[at : at + size]} for at in range(0, len(text), size)]
    return "".join(f"event: delta\ndata: {json.dumps(delta)}\n\n" for delta in deltas).replace("/", r"\/")


def joined(events):
    return "".join(json.loads(data)["text"] for data in re.findall("data: (.*)", events))


@pytest.mark.parametrize("size", [1, 3, 7, 20, 30])
def test_a_key_that_is_spread_over_events_shows_no_more_than_its_start(route, size):
    stand_in, mask = route.stand_in(KEY), route.mask_for_answer(b"")
    sent = events_of(f"Bad key {KEY}, sorry: {KEY}.", size).encode()
    heard = b"".join(mask.feed(sent[at : at + 5]) for at in range(0, len(sent), 5))
    shown = re.fullmatch(f"Bad key (.*){stand_in}, sorry: (.*){stand_in}\\.", joined(heard.decode()))
    assert shown
    assert all(KEY[:13].startswith(start) for start in shown.groups())


JWT_HEADER = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9."


@pytest.mark.parametrize(
    "shared", ["sk-ant-api03-", f"{JWT_HEADER}eyJzdWIiOiI", "acme-billing-service-production-"]
)
def test_a_start_that_other_texts_share_with_the_key_passes_unchanged(route, shared):
    route.stand_in(shared + "Zq81xW7p" * 8)
    sent = events_of(f"Café: keys look like {shared}example", 4)
    assert route.mask_for_answer(b"").mask_text(sent) == sent


def test_a_header_of_settings_is_not_taken_for_a_key_by_its_start(route):
    route.stand_in('{"provider":"openai","retry":{"attempts":3}}', "X-Gateway-Config")
    sent = 'data: {"provider":"openai","retry":null}\n\n'
    assert route.mask_for_answer(b"").mask_text(sent) == sent


def test_a_key_that_is_cut_short_is_replaced_as_far_as_it_goes(route):
    stand_in = route.stand_in(KEY)
    assert route.mask_for_errors().mask_text(f"Bad key {KEY[:-4]}...") == f"Bad key {stand_in}..."


def test_a_long_token_is_replaced_without_a_pattern_of_its_size(route, monkeypatch):
    """Such a pattern takes seconds to compile, during which the proxy serves no run."""
    token = JWT_HEADER + "".join(random.Random(1).choices(string.ascii_letters + "-_", k=4000))
    stand_in, patterns, compile_ = route.stand_in(token), [], re.compile
    monkeypatch.setattr(re, "compile", lambda pattern: patterns.append(pattern) or compile_(pattern))
    assert route.mask_for_errors().mask_text(f"Bad token {token}.") == f"Bad token {stand_in}."
    assert sum(map(len, patterns)) < 20_000


def test_what_comes_before_half_a_key_is_passed_on_at_once(sandbox, route, server):
    was_read = threading.Event()

    def answer(asked):
        asked.reply(200, f"Bad key {KEY[:10]}".encode(), size=len(f"Bad key {KEY}"))
        was_read.wait(60)
        asked.wfile.write(KEY[10:].encode())

    server.answer, stand_in = answer, route.stand_in(KEY)
    with sandbox(route) as inside, inside.open(route.path) as reply:
        assert reply.read(8) == b"Bad key "
        was_read.set()
        assert reply.read() == stand_in.encode()


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_reply_that_comes_compressed_is_unpacked_and_searched(
    sandbox, route, server, status, encoding, pack
):
    server.answer = lambda asked: asked.reply(status, pack(error_event(KEY)), Content_Encoding=encoding)
    stand_in = route.stand_in(KEY)
    with sandbox(route) as inside:
        reply = inside.ask(route.path, Accept_Encoding="gzip")
    assert reply.body == error_event(stand_in)
    assert "Content-Encoding" not in reply.headers


@pytest.mark.parametrize("encoding", ["x-gzip", "gzip, gzip", "br"])
def test_a_reply_that_cannot_be_unpacked_is_withheld(sandbox, route, server, encoding):
    packed = gzip.compress(gzip.compress(error_event(KEY)))
    server.answer = lambda asked: asked.reply(200, packed, Content_Encoding=encoding)
    route.stand_in(KEY)
    with sandbox(route) as inside:
        assert inside.ask(route.path).status == 502
    assert inside.service.traffic.failure == ""


def test_a_key_is_replaced_in_the_status_line_and_in_headers(sandbox, route, server):
    def answer(asked):
        asked.send_response(200, f"Welcome {KEY}")
        asked.send_header("X-Debug", f"key={SPELLINGS['url']}")
        asked.end_headers()

    server.answer, stand_in = answer, route.stand_in(KEY)
    with sandbox(route) as inside:
        reply = inside.ask(route.path)
    assert reply.reason == f"Welcome {stand_in}"
    assert reply.headers["X-Debug"] == f"key={stand_in}"


@pytest.mark.parametrize(("header", "value"), [("X-Gateway-Authorization", f"Bearer {KEY}"), ("X-Team", KEY)])
def test_a_token_in_a_header_of_the_operators_own_is_replaced(sandbox, route, server, header, value):
    server.answer = lambda asked: asked.reply(200, error_event(KEY))
    stand_in = route.stand_in(value, header)
    with sandbox(route) as inside:
        assert inside.ask(route.path).body == error_event(stand_in)


def test_the_models_own_words_pass_unchanged(sandbox, route, server):
    route.stand_in(KEY)
    route.stand_in("lm-studio")
    route.stand_in("sk-no-key-required")
    route.stand_in("billing-service", "X-Project")
    written = f"billing-service calls lm-studio with sk-no-key-required, 100% {KEY[:4]}".encode()
    server.answer = lambda asked: asked.reply(200, written)
    with sandbox(route) as inside:
        assert inside.ask(route.path, "README: the key is sk-no-key-required").body == written
