"""`[ablation]`: one more cell for each section of a Markdown file, which has the file without it."""

from dataclasses import replace

from trysquare import limits
from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, Arm, Cut
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import AblationTable
from trysquare.scenario.sections import Section, cells_without_sections
from trysquare.scenario.tables import at


def with_its_ablation(scenario: Scenario) -> Scenario:
    """The scenario as it is, until the files of the ablation's cell have been taken."""
    table = scenario.ablation
    whole = [arm for arm in scenario.arms if table and arm.cell == table.cell]
    is_done = any(arm.settings.without for arm in scenario.arms)
    if table is None or is_done or any(arm.awaits_agent_files for arm in whole):
        return scenario
    with at(f"{scenario.path}: ablation"):
        part = _part_to_cut(whole, table)
        cells = cells_without_sections(whole[0].files[part].data, table, scenario.cells)
        if len(scenario.cells) + len(cells) > limits.CELLS:
            raise Refusal(f"its {len(cells)} sections make more than {limits.CELLS} cells. Lower `level`.")
    arms = [_without(section, cell, arm, part, table) for cell, section in cells.items() for arm in whole]
    return replace(scenario, cells=scenario.cells | dict.fromkeys(cells, ""), arms=(*scenario.arms, *arms))


def _part_to_cut(arms: list[Arm], table: AblationTable) -> str:
    """The file's name among an arm's own."""
    parts = {(part := _part_in(arm, table), arm.files[part].data) for arm in arms}
    if len(parts) > 1:
        raise Refusal(f'{table.file} differs between tasks. Set `agent_files` in the cell "{table.cell}".')
    return parts.pop()[0]


def _part_in(arm: Arm, table: AblationTable) -> str:
    tree = FileTree.of(arm.under(AGENT_FILES))
    injected = AGENTS[arm.settings.agent].injects(arm)
    context = [name for name, blob in injected.items() if blob and blob is arm.files.get(CONTEXT)]
    if table.file in context:
        return CONTEXT
    if (name := tree.follow(table.file).end) in tree.names:
        return f"{AGENT_FILES}{name}"
    if arm.settings.agent_files and table.file in arm.settings.agent_files.kept:
        raise Refusal(
            f"{table.file} cannot be cut in {arm.key}: the task's solution changes it. Drop that task."
        )
    if known := [*context, *sorted(name for name in tree.names if name.endswith(".md"))]:
        raise Refusal(f'the cell "{arm.cell}" has no file "{table.file}". {suggest(table.file, known[:20])}')
    raise Refusal(f'the cell "{arm.cell}" has no file to cut. Give it `agent_files`, or a file as `context`.')


def _without(section: Section, cell: str, whole: Arm, part: str, table: AblationTable) -> Arm:
    blob = whole.files[part]
    files = {**whole.files, part: replace(blob, data=section.removed_from(blob.data), masked_from=None)}
    words = len(blob.data[section.start : section.end].split())
    cut = Cut(cell=whole.cell, file=table.file, heading=section.heading, words=words)
    return replace(whole.with_settings(without=cut), cell=cell, files=files)
