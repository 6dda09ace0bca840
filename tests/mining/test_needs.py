"""The names and words that a task's tests need, and whether its prompt gives them."""

import pytest

from tests.histories import History
from trysquare.mining.candidates import Candidate
from trysquare.mining.needs import flags_of_prompt, needs_of
from trysquare.workspace.repository import Repository, changes_on

START = {
    "README.md": "A Basket holds prices. An item that is not found is a ValueError. See the total.\n",
    "shop.py": 'import warnings\nprices = []\nOLD = ("the till is "\n    "out of paper")\n',
    "shop.ts": "export const prices = [];\n",
}
NAMES = "the prompt lacks new names that the tests use: "
WORDS = "the prompt lacks exact words that the tests expect: "


@pytest.fixture
def commit(tmp_path):
    """Gives the candidate that writes these files."""
    history = History(tmp_path / "repo", START)
    repository = Repository(history.folder)

    def commit(files):
        history.commit("Change it", files)
        return Candidate(repository, next(changes_on(repository, "HEAD")))

    return commit


def flags(candidate, prompt):
    return flags_of_prompt(candidate, prompt, needs_of(candidate).missing_from(prompt))


def in_python(code, test):
    return {"shop.py": f"{START['shop.py']}{code}\n", "tests/test_shop.py": f"import shop\n{test}\n"}


def in_typescript(code, test):
    return {"shop.ts": f"{START['shop.ts']}{code}\n", "shop.test.ts": f"{test}\n"}


@pytest.mark.parametrize(
    ("files", "flag"),
    [
        (
            in_python('raise ValueError("a price must be positive")', 'raises(match="must be positive")'),
            WORDS + '"must be positive"',
        ),
        (
            in_python('fail(f"Basket {name!r} not found")', """assert said == "Basket 'a' not found" """),
            WORDS + "\"Basket 'a' not found\"",
        ),
        (
            in_python('fail("at most %d items" % n)', r'raises(match=r"at most \d+ items\.")'),
            WORDS + '"at most … items."',
        ),
        (
            in_python('fail("the total is "\n     "a Basket")', 'assert "total is a Basket" in said'),
            WORDS + '"total is a Basket"',
        ),
        (in_python('fail("Sold Out")', 'assert "sold out" in said.lower()'), WORDS + '"sold out"'),
        (in_python('fail("Sold out")', 'assert said == [1, "Sold out"]'), WORDS + '"Sold out"'),
        (in_python("def f():\n    pass\n\nMOST = 1", "shop.MOST"), NAMES + "MOST"),
        (in_typescript("function f() {\n  return { net };\n}", "is(f().net);"), NAMES + "net"),
        (in_python('fail("价格不能为负")', 'assert "不能为负" in said'), WORDS + '"不能为负"'),
        (in_python('option("--total")', 'run(["--total"])'), WORDS + '"--total"'),
        (in_python("def _round_up(): ...", 'patch("shop._round_up")'), NAMES + "_round_up"),
        (in_python("class Till:\n    change: int", "change = shop.Till().change"), NAMES + "Till, change"),
        (in_python('options.get("rounding")', "shop.total(rounding=2)"), NAMES + "rounding"),
        (
            in_typescript(
                "throw new Error(`No price for ${item}`);", "expect(f).toThrow(/No price for \\w+/);"
            ),
            WORDS + '"No price for …"',
        ),
        (
            in_typescript("fail('Basket ' + name + ' not found');", "is(said, 'Basket a not found');"),
            WORDS + '"Basket a not found"',
        ),
        (
            in_typescript('const brand = Symbol.for("shop.total");', 'is(it[Symbol.for("shop.total")]);'),
            WORDS + '"shop.total"',
        ),
        (
            in_typescript('const brand = Symbol("rawPrice");', 'is(key.description, "rawPrice");'),
            WORDS + '"rawPrice"',
        ),
        (in_typescript("if (options.roundUp) up();", "total({ roundUp: true });"), NAMES + "roundUp"),
        (in_typescript("class A {\n  isEmpty(): boolean {}\n}", "is(basket.isEmpty());"), NAMES + "isEmpty"),
        (
            {"mail.html": "<p>Thank you, {{ name }}</p>\n", "tests/test_mail.py": 'has("Thank you")\n'},
            WORDS + '"Thank you"',
        ),
        (
            in_typescript('say("Nothing to pay");', "") | {"__snapshots__/a.snap": "`\nNothing to pay\n`"},
            WORDS + '"Nothing to pay"',
        ),
        ({"pkg/total.py": "", "tests/test_a.py": "from pkg.total import *\n"}, NAMES + "total"),
        ({"sum.go": "func GrandTotal() {}\n", "sum_test.go": "GrandTotal()\n"}, NAMES + "GrandTotal"),
    ],
)
def test_what_only_the_fix_holds_is_flagged_until_the_offered_lines_are_added(commit, files, flag):
    candidate = commit(files)
    offered = needs_of(candidate).lines

    assert flags(candidate, "Mend it.") == [flag]
    assert flags(candidate, "\n".join(["Mend it.", *offered])) == []


@pytest.mark.parametrize(
    "files",
    [
        in_python("warnings.warn(OLD, DeprecationWarning, stacklevel=2)", "warns(DeprecationWarning)"),
        in_python("from decimal import Decimal\nDecimal(1).quantize(1)", "Decimal(2).quantize(1)"),
        in_python('open(a, encoding="utf-8")', 'open(b, encoding="utf-8")'),
        in_python("class A:\n    def __hash__(self): ...", "a.__hash__()"),
        in_python("def f(value):\n    category = 1", "error.value, warning.category"),
        in_typescript("function f() {\n  const stack = [];\n}", "is(error.stack);"),
        in_typescript('if (typeof a !== "string") fail();', 'is(typeof b, "string");'),
        in_python("folder.mkdir(exist_ok=True)", "folder.mkdir(exist_ok=True)"),
        in_python("def f():\n    subtotal = 1", "subtotal = shop.total()"),
        in_python('fail("the till is out of paper")', 'raises(match="till is out of paper")'),
        in_python('fail("An item that is not found")', 'raises(match="that is not found")'),
        in_python('fail("empty baskets cost nothing")', 'def test():\n    """empty baskets cost nothing"""'),
        in_python('fail("no price was given")', '# "no price was given"\nassert ok, "no price was given"'),
        in_python('fail("Get it from the shop and pay")', 'greet("Hello from the shop")'),
        in_typescript("throw new RangeError(structuredClone(a));", "throws(structuredClone(f), RangeError);"),
        in_typescript('fail("rejects a free item");', 'it("rejects a free item", () => {});'),
        in_typescript('emitWarning(a, "DeprecationWarning");', 'is(name, "DeprecationWarning");'),
        in_typescript("export type Money = number;", 'import type { Money } from "./shop";\nlet a: Money;'),
    ],
)
def test_what_the_agent_can_know_or_need_not_match_is_not_flagged(commit, files):
    assert flags(commit(files), "Mend it.") == []


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Add `grand_total(prices, rounding)`. It says 'No price for X'.", []),
        ("Add def grand_total(prices, rounding=0): No price\nfor it", []),
        ("Add it. No price for one? Say so.", [NAMES + "grand_total, rounding"]),
        ("grand_total, rounding: say that there is no price for it", [WORDS + '"No price for tea"']),
        (
            "In grand_total: subtotal=sum( prices ), then rounding, or No price for it.",
            ["the prompt quotes the fix: subtotal = sum(prices)"],
        ),
    ],
)
def test_a_prompt_may_give_what_is_needed_in_its_own_way_but_not_the_fix(commit, prompt, expected):
    code = 'def grand_total(prices, rounding=0):\n    subtotal = sum(prices)\n    say(f"No price for {a}")'
    test = 'subtotal = shop.grand_total(prices, rounding=2)\nassert said == "No price for tea"'
    assert flags(commit(in_python(code, test)), prompt) == expected


def test_a_module_that_was_moved_is_asked_for_by_its_path(commit):
    moved = {"shop.py": None, "lib/store.py": START["shop.py"], "tests/test_a.py": "from lib import store\n"}
    assert needs_of(commit(moved)).lines == ["Create `lib/store.py`."]


def test_a_snapshot_of_output_that_the_fix_spells_out_is_flagged(commit):
    line = "if (prices.length) return total;"
    snapshot = {"test/.snapshot/compiled.mjs": f"{line}\n"}
    candidate = commit(in_typescript("emit(`if(${list}.length)return ${name};`);", "") | snapshot)

    assert flags(candidate, "Mend it.") == [
        "the prompt lacks the exact output that these snapshots expect: test/.snapshot/compiled.mjs"
    ]
    assert flags(candidate, f"Emit `{line}`") == []


def test_a_snapshot_of_what_the_fix_computes_is_not(commit):
    snapshot = {"__snapshots__/shop.test.ts.snap": "exports[`total 1`] = `6`;\n"}
    assert flags(commit(in_typescript("total += 1;", "") | snapshot), "Mend it.") == []
