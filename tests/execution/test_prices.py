"""Prices that an agent does not report. Expected figures are worked out by hand, or by genai-prices itself."""

import json

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.provider import in_turn
from trysquare import events
from trysquare.agents.claude import session as claude
from trysquare.agents.codex import session as codex
from trysquare.agents.pi import session as pi_session
from trysquare.agents.transcript import Transcript
from trysquare.execution.pricing import estimate, quote
from trysquare.experiment.schedule import Budget
from trysquare.scenario.arm import Settings
from trysquare.scenario.config import Tariff
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Request, Usage

RATES = {"input": 1000, "output": 10_000}
ONE_RUN = 0.2
"""The lab's agent reports 100 tokens in and 10 out."""


def price(transcript, provider, model, prices=None, alias=None):
    settings = Settings(repo="", etalon="", provider=provider, model=model, alias=alias, thinking="off")
    return estimate(transcript, settings, prices or {})[0]


def asked(*requests):
    transcript = Transcript()
    for request in requests:
        transcript.bill(request)
    return transcript


def reporting(**usage):
    return f"echo '{json.dumps({'usage': {'input': 100, 'output': 10, 'turns': 1} | usage})}'"


@pytest.fixture
def priced(lab):
    lab.config["prices"] = {"p": {"m": dict(RATES)}}
    return lab


MODELS = [
    ("openai", "gpt-5.4"),
    ("openai", "gpt-5.4-mini-2026-03-17"),
    ("openai", "gpt-5.4-pro"),
    ("anthropic", "claude-sonnet-4-5-20250929"),
    ("google", "gemini-2.5-pro"),
]
TOKENS = st.integers(0, 150_000)


@given(st.sampled_from(MODELS), TOKENS, TOKENS, TOKENS, TOKENS)
def test_a_request_costs_what_the_library_says(model, fresh, output, read, written):
    theirs = genai_prices.Usage(
        input_tokens=fresh + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    expected = genai_prices.calc_price(theirs, model[1], provider_id=model[0]).total_price
    usage = price(asked(Request(Usage(fresh, output, read, written, turns=1))), *model)
    assert usage.cost == pytest.approx(float(expected))
    assert usage.estimated == usage.cost


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "gpt-99"),
        ("anthropic", "claude-opus-4-5-distill-27b"),
        ("openai", "gpt-5-nano-tuned"),
        ("my-openai-box", "gpt-5.4"),
        ("ollama", "gpt-oss-120b"),
        ("azure", "gpt-5-nano-tuned"),
        ("scripted", "gpt-5.4"),
        ("openai", "text-embedding-3-small"),
    ],
)
def test_a_model_that_only_resembles_a_known_one_has_no_price(provider, model):
    assert quote({}, provider, model) is None


def test_a_cloud_sells_a_model_that_it_does_not_list_at_its_makers_price():
    assert quote({}, "azure", "gpt-5.4").tariff == quote({}, "openai", "gpt-5.4").tariff


def test_the_config_outranks_list_prices_and_can_point_at_them():
    own = {"OpenAI": {"GPT-5.4": Tariff(input=1, output=2)}, "gateway": "openai"}
    assert quote(own, "openai", "gpt-5.4").tariff.input == 1
    assert quote(own, "openai", "gpt-5.4-mini") == quote({}, "openai", "gpt-5.4-mini")
    assert quote(own, "gateway", "gpt-5.4") == quote({}, "openai", "gpt-5.4")


TIERED = {"p": {"m": Tariff(input=1, output=10, tiers=[{"above": 200_000, "input": 2, "output": 20}])}}


def test_a_tier_goes_by_each_request_and_not_by_their_sum():
    small, large = Request(Usage(200_000, 0, turns=1)), Request(Usage(1, 1000, 299_999, turns=1))
    assert price(asked(small, small, large), "p", "m", TIERED).cost == pytest.approx(0.2 + 0.2 + 0.62)


def test_requests_reported_as_one_go_by_their_mean():
    assert price(asked(Request(Usage(1_000_000, turns=10))), "p", "m", TIERED).cost == 1


def test_a_snapshot_or_an_alias_has_the_declared_models_rates_and_another_model_has_not():
    def answered(name):
        return price(asked(Request(Usage(1000), model=name)), "p", "m", TIERED, alias="prod-7").cost

    assert answered("prod-7") == 0.001
    assert answered("other-9") == 0


def test_one_unknown_model_leaves_the_whole_run_without_an_estimate():
    known, unknown = Request(Usage(1000)), Request(Usage(1000), "ollama", "m")
    assert price(asked(known, unknown), "p", "m", TIERED) == Usage(2000)


def test_codex_counts_cached_tokens_inside_its_input():
    usage = {"input_tokens": 1000, "cached_input_tokens": 700, "cache_write_input_tokens": 100}
    payload = {"model": "m", "usage": usage | {"output_tokens": 50, "reasoning_output_tokens": 30}}
    transcript = codex.read([{"type": "token_usage_record", "payload": payload}])
    prices = {"p": {"m": Tariff(input=10, output=100, cache_read=1, cache_write=20)}}
    assert price(transcript, "p", "m", prices).cost == pytest.approx((2000 + 700 + 2000 + 5000) / 1e6)


def test_pi_keeps_what_it_reported_and_the_rest_is_estimated():
    def reply(provider, cost):
        usage = {"input": 1000, "output": 0, "cost": {"total": cost}}
        message = {"role": "assistant", "provider": provider, "model": "m", "content": [], "usage": usage}
        return {"type": "message", "message": message}

    usage = price(pi_session.read([reply("other", 0.5), reply("p", 0)]), "p", "m", TIERED)
    assert (usage.cost, usage.estimated) == (0.501, 0.001)


def claude_reply(name, model, **usage):
    return {"type": "assistant", "message": {"id": name, "model": model, "content": [], "usage": usage}}


def test_a_claude_code_run_that_was_killed_is_priced_by_model_and_cache_lifetime():
    cached = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 400}}
    main = claude_reply("a", "m", input_tokens=10, **cached)
    nested_total = {"type": "cost-state", "sessionId": "n", "totalCostUSD": 9, "modelUsage": {}}
    side = [claude_reply("b", "small-1", output_tokens=1000), nested_total]
    transcript = claude.read([main, main, *({"type": "side", "record": each} for each in side)])
    models = {
        "m": Tariff(input=1, output=1, cache_write=2, cache_write_1h=3),
        "small-1": Tariff(input=1, output=5),
    }
    assert price(transcript, "p", "m", {"p": models}).cost == pytest.approx((10 + 1200 + 1200 + 5000) / 1e6)


def test_claude_codes_made_up_price_gives_way_to_an_estimate_that_counts_compaction():
    total = {"totalCostUSD": 9, "hasUnknownModelCost": True, "modelUsage": {"m": {"inputTokens": 3000}}}
    transcript = claude.read([claude_reply("a", "m", input_tokens=1000), {"type": "cost-state"} | total])
    assert price(transcript, "p", "m", TIERED).cost == 0.003


def test_a_run_records_its_rates_and_keeps_them_when_the_config_changes(priced):
    assert "$0.20 (estimated)" in priced.run()
    assert priced.row()["usage"]["estimated"] == ONE_RUN
    recorded = {"provider": "p", "model": "m", "source": "config", "tariff": RATES}
    assert priced.configuration()["tries"][0]["rates"] == {"default": recorded}

    priced.config["prices"]["p"]["m"]["input"] = 2000
    assert "spend: about 220 tokens, $0.40 (estimated)" in priced.run("--repetitions", 2, "--extend")
    assert [row["usage"]["cost"] for row in priced.rows] == [ONE_RUN, ONE_RUN, 0.3, 0.3]
    before = priced.rows
    (priced.matrix / "measures.json").unlink()
    priced.cli("rebuild", priced.matrix)
    assert priced.rows == before
    priced.cli("parity", priced.output)


def test_parity_finds_an_estimate_that_its_rates_do_not_give(priced):
    priced.run()
    path = priced.run_folder() / "configuration.json"
    path.write_text(path.read_text().replace('"input": 1000', '"input": 500'))
    assert "usage.cost is 0.2 in the measures, 0.15" in priced.cli("parity", priced.matrix, status=1)


def test_a_reported_price_stands_and_is_not_called_an_estimate(priced):
    priced.agent("", reporting(cost=0.5, estimated=0.5))
    assert "estimated" not in priced.run()
    assert priced.row()["usage"]["cost"] == 0.5
    assert "estimated" not in priced.row()["usage"]


def test_max_cost_counts_estimates_of_discarded_attempts_too(priced):
    priced.one_cell()
    priced.scenario["protocol"] |= {"repetitions": 5, "concurrency": 1, "attempts": 2, "max_cost": 0.7}
    priced.agent(f"{reporting()}; exit $(($(wc -l < {priced.root}/paid) % 2))", "")
    done = priced.run(status=1)
    assert "price: p/m is estimated at $1000 in and $10000 out for a million tokens (config)" in done
    assert "the budget is spent (440 tokens, $0.80 (estimated)" in done
    assert priced.paid == 4
    assert priced.row()["discarded_usage"]["estimated"] == ONE_RUN
    priced.cli("parity", priced.matrix)


@pytest.mark.parametrize("max_tokens", [None, 1000])
def test_a_run_with_no_price_asks_for_max_tokens_only_if_there_is_none(max_tokens):
    heard, budget = [], ProtocolTable(repetitions=1, max_cost=1.0, max_tokens=max_tokens)
    with events.listening(heard.append):
        Budget(budget, Usage()).add(Usage(input=1, output=1, turns=1))
    (said,) = heard
    assert ("set max_tokens too" in said.text) is (max_tokens is None)


def test_the_plan_says_when_max_cost_has_nothing_to_count(lab):
    lab.scenario["protocol"]["max_cost"] = 1.0
    assert "price: p/m has no known rates" in lab.run("--dry-run")


def test_a_judge_is_priced_at_its_own_models_rates(priced, provider, acme):
    priced.one_cell()
    priced.config["prices"]["acme"] = {"thinker": {"input": 1, "output": 2}}
    judge = {"mode": "judge", "rubric": "Is it good?", "provider": "acme", "model": "thinker"}
    priced.scenario["validation"].append(judge | {"pieces": ["diff"], "metrics": ["good"]})
    provider.reply = in_turn({"tool": "verdict", "arguments": {"good": True}})
    priced.run()
    usage = priced.row()["judge_usage"]
    expected = (usage["input"] + usage["cacheRead"] + 2 * usage["output"]) / 1e6
    assert usage["estimated"] == pytest.approx(expected)
    assert expected > 0

    (priced.run_folder() / "row.json").unlink()
    (priced.matrix / "measures.json").unlink()
    priced.cli("rebuild", priced.matrix)
    assert priced.row()["judge_usage"] == usage


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[prices.openai.gpt-5.4]\ninput = 1\noutput = 1", "in quotes when it has a dot"),
        ("[prices.p.m]\ninput = 2.5e-6\noutput = 1", "USD for a million tokens"),
        ("[prices.p.m]\ninput = 1", "prices.p.m.output: is missing"),
        ('[prices.p.m]\ninput = "$1"\noutput = 1', "expected a number"),
        ("[prices.p.m]\ninput = -1\noutput = 1", "prices.p.m.input"),
        ('[prices]\np = "opnai"', 'prices.p: "opnai" has no list prices'),
    ],
)
def test_mistaken_prices_are_refused_before_anything_is_paid(lab, text, message):
    (config := lab.root / "other.toml").write_text(f'repos.app = "repo"\n{text}\n')
    assert message in lab.run("--config", config, status=1)
    assert lab.paid == 0


def test_every_page_and_table_calls_an_estimate_one(priced):
    priced.run()
    assert "| price (estimated) | one success (estimated) |" in " ".join(priced.synthesis.split())
    assert priced.json("verdicts.json")["prices"]["estimated"] is True
    assert ",0.2,0.2," in (priced.matrix / "runs.csv").read_text()
    priced.cli("site", priced.output, "--out", site := priced.root / "site")
    pages = [page for page in site.rglob("*.html") if "$0.2" in page.read_text()]
    assert len(pages) >= 3
    assert [page for page in pages if "price (estimated)" not in page.read_text()] == []


def test_one_success_bears_the_price_of_failures_and_of_runs_that_validity_removed(priced):
    """Of the rule's four runs, one fails, and one meets the criterion without delivering."""
    priced.scenario["protocol"] |= {"repetitions": 4, "concurrency": 1}
    priced.scenario["verdict"]["validity"] = ["delivered"]
    priced.agent(f"touch $(wc -l < {priced.root}/paid); grep -qs RULE AGENTS.md && touch ruled.txt")
    priced.validator(
        'ruled = "ruled.txt" in run.touched and "2" not in run.touched\n'
        'return {"ruled": ruled, "delivered": "4" not in run.touched}'
    )
    priced.run()
    assert priced.json("verdicts.json")["prices"]["one_success"] == {"base": None, "rule": 0.4}
    assert "$0.4 " in priced.synthesis

    priced.scenario["verdict"]["better"] = "lower"
    priced.render()
    assert priced.json("verdicts.json")["prices"]["one_success"] == {"base": 0.2, "rule": 0.8}


def test_a_cell_with_no_price_is_not_the_cheapest(priced):
    priced.scenario["variants"]["local"] = {"context": "rule.md", "model": "other"}
    assert "The price leaves out the runs that reported none" in priced.run()
    assert priced.json("verdicts.json")["prices"]["one_success"] == {"base": None, "rule": 0.2, "local": None}
    assert priced.json("verdicts.json")["costs"]["local"]["price"] is None
    assert "that leaves out the cells with no price" in priced.run(
        "--repetitions", 2, "--extend", "--dry-run"
    )
