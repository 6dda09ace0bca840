"""Matrices whose checks carry rules, made straight from each cell's runs."""

from tests.archives import row
from tests.site.archives import around, put
from trysquare.analysis.build import build_report
from trysquare.analysis.checks import NOT_APPLICABLE
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix

WITH_FILE = {"agent_files": "set", "agent_files/AGENTS.md": "abc"}
WITHOUT_FILE = {"agent_files": "set"}
_UNJUDGED = {"-": NOT_APPLICABLE, "?": "the session lost records"}


def followed(true, of=20):
    """Runs as text: `y` followed the rule, `n` did not, it did not apply to `-`, and `?` cannot tell."""
    return "y" * true + "n" * (of - true)


def rule_matrix(path, rules, cells=None, tasks=(None,), texts=None, unchecked=(), **design):
    """`rules` gives each check's runs in each cell, which are dealt to the tasks in turn.

    `cells` gives the parts of each cell's arms. The first is the reference, and the first check the criterion.
    """
    cells = cells or {"bare": WITHOUT_FILE, "filed": WITH_FILE}
    rows = {}
    for check, by_cell in rules.items():
        for cell, runs in zip(cells, by_cell, strict=True):
            for number, letter in enumerate(runs):
                repetition, task = divmod(number, len(tasks))
                run = rows.setdefault((cell, number), row(cell, repetition, tasks[task]) | {"unjudged": {}})
                if letter in _UNJUDGED:
                    run["unjudged"][check] = _UNJUDGED[letter]
                else:
                    run["metrics"][check] = letter == "y"
    checks = {}
    for check in rules:
        text = (texts or {}).get(check, f"Always {check}.")
        checks[check] = {"ran": "make"} | ({"rule": text} if text else {})
    validator = {
        "name": "checks",
        "mode": "checks",
        "metrics": [*rules],
        "checks": checks,
        "unchecked": unchecked,
    }
    defaults = {"validators": [validator], "criterion": next(iter(rules)), "reference": next(iter(cells))}
    around(path, list(rows.values()), defaults | design)
    for cell, parts in cells.items():
        parts = {"model": "m-1"} | parts
        settings = {
            "repo": "app",
            "etalon": "v1",
            "thinking": "off",
            "provider": "acme",
            "model": parts["model"],
        }
        settings |= parts.pop("settings", {})
        for task in tasks:
            arm = {"cell": cell, "task": task, "settings": settings, "parts": parts, "files": []}
            put(path / layout.arm_folder(cell, task) / layout.ARM, arm)
    return Matrix.open(path)


def rule_report(path, rules, **options):
    return build_report(rule_matrix(path, rules, **options))


EVERY_FINDING = {
    # Alone, this gap would be established. Among these rules it is not.
    "borderline": (followed(8), followed(15)),
    "works": (followed(1), followed(19)),
    "backfires": (followed(20), followed(6)),
    "needless": (followed(20), followed(20)),
    "ignored": (followed(1), followed(2)),
    "unclear": (followed(12, 17) + "--?", followed(14, 19) + "-"),
    "idle": ("-" * 20, "-" * 20),
    "hidden": ("?" * 20, "-" * 20),
}
