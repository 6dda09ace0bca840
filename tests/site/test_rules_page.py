"""The report on rules, on the site."""

import pytest

from tests.analysis.rule_matrices import EVERY_FINDING, rule_matrix
from tests.site.pages import broken_links, build, text_of

TEXTS = {
    "works": "Use `pnpm`, never <b>npm</b>, and keep the lock file in step with every change to the dependencies.",
    "ignored": "Never edit " + "generated/" * 12,
}


@pytest.fixture(scope="module")
def rules_site(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules")
    rule_matrix(
        root / "experiments/rules_v1_acme_m-1_n20", EVERY_FINDING, texts=TEXTS, unchecked=["Be kind."]
    )
    return build(root / "experiments", root / "www")


def test_the_rules_lead_the_page_and_nothing_speaks_of_the_criterion_alone(rules_site):
    text = rules_site.text("rules")
    row = "never <b>npm</b>, and keep the lock file in step with every change to the dependencies. works 19/20 1/20"
    assert f"{row} the file changes this: followed more" in text
    assert text.index("Of 8 rules checked") < text.index(row) < text.index("No sandbox")
    assert "Not measured: 1 rule with no check Be kind." in text
    assert "borderline gap to bare" not in text
    assert "+35 pts o" in text
    assert list(broken_links(rules_site.out)) == []


def test_the_front_page_speaks_of_the_rules(rules_site):
    front = rules_site.out / "index.html"
    assert "Of 8 rules checked, the file changes 2" in text_of(front)
    assert "The file backfires" in text_of(front)
    assert "borderline" not in text_of(front)
    assert 'class="card bad"' in front.read_text()


def test_on_a_phone_every_count_and_finding_is_on_the_screen(page, rules_site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(rules_site.first("rules", "index.html").as_uri())
    boxes = [each.bounding_box() for each in page.locator(".rules tbody :is(th, a, .tag)").all()]
    assert len(boxes) == 36
    assert max(box["x"] + box["width"] for box in boxes) <= 390
    assert page.locator("#rules + .filters").count() == 1
