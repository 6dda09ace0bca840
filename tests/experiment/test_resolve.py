"""A scenario is resolved once, from what its file declares."""

import pytest

from tests.scenario.conftest import Draft
from trysquare.errors import Refusal
from trysquare.experiment.resolve import resolve, resolve_archived

GUIDE = "# Guide\n## Style\nBe brief.\n### Names\nShort.\n## Tests\nRun them.\n"
ABLATION = """
variants.rule = { context = "DROP", agent_files = { folder = "team" } }
ablation = { cell = "rule", file = "AGENTS.md" }
"""


@pytest.fixture
def draft(tmp_path):
    draft = Draft(tmp_path)
    draft.write({"team/AGENTS.md": GUIDE, "team/sub/AGENTS.md": "No heading.\n"})
    draft.load(ABLATION)
    return draft


def test_it_gains_its_agent_files_and_the_cells_of_its_ablation(draft):
    declared = draft.load()
    resolved = resolve(declared, online=False)
    assert list(resolved.cells) == ["base", "rule", "without Style", "without Tests"]
    assert resolved.arms[1].files["agent_files/AGENTS.md"].data.decode() == GUIDE
    assert resolved.arms[2].files["agent_files/AGENTS.md"].data == b"# Guide\n## Tests\nRun them.\n"
    assert not resolved.without_agent_files
    assert list(declared.cells) == ["base", "rule"]


def test_resolving_again_starts_from_what_the_file_declares(draft):
    first = resolve(draft.load(), online=False)
    draft.write({"team/AGENTS.md": "## Tone\n"})
    assert list(resolve(first, online=False).cells) == ["base", "rule", "without Tone"]
    assert list(resolve_archived(first, draft.root / "no matrix").cells) == ["base", "rule", "without Tone"]


def test_offline_a_ref_at_a_url_leaves_its_arm_without_files_and_the_ablation_out(draft):
    draft.config["repos"]["app"] = (draft.root / "nowhere").as_uri()
    resolved = resolve(draft.load('variants.rule.agent_files = "main"'), online=False)
    assert resolved.without_agent_files == {"rule"}
    assert resolved.cells_from_archive == []
    assert list(resolved.cells) == ["base", "rule"]


def test_a_source_that_is_gone_stops_a_launch_and_not_the_reading_of_a_matrix(draft):
    declared = draft.load('variants.rule.agent_files.folder = "gone"')
    with pytest.raises(Refusal, match="gone is not a folder"):
        resolve(declared, online=False)
    assert resolve_archived(declared, draft.root / "no matrix").without_agent_files == {"rule"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("level = 4", "AGENTS.md has no heading of level 4 (#### Like this). Set `level` to 1 or 2 or 3."),
        ('file = "sub/AGENTS.md"', "Divide it with headings."),
        ('file = "AGENT.md"', 'has no file "AGENT.md". Did you mean "AGENTS.md"?'),
        ('cell = "base"', "has no file to cut"),
    ],
)
def test_an_ablation_that_cannot_cut_is_refused(draft, change, message):
    declared = draft.load(f"ablation.{change}")
    with pytest.raises(Refusal) as refused:
        resolve(declared, online=False)
    assert str(refused.value).startswith(f"{draft.path}: ablation: ")
    assert message in str(refused.value)
