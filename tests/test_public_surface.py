"""What format 1's release offered. Programs were written against it, so nothing here is ever removed."""

import importlib
import inspect

import pytest

from trysquare.cli import main
from trysquare.providers.scripted.script import Script, Step
from trysquare.scenario import checks, config, schema
from trysquare.tasks import tasks

NAMES = {
    "trysquare": "load Refusal Results Verdict __version__",
    "trysquare:Results": "name runs verdicts marks warnings withheld",
    "trysquare:Verdict": "cell reference measure gap low high established p adjusted_p reason",
    "trysquare.agents.plugin": "PluginAgent Program Refusal",
    "trysquare.agents.plugin:PluginAgent": "locate secrets",
    "trysquare.assay": "Assay CannotJudge Metric ProbeTimeout ToolCall validator",
    "trysquare.assay:Assay": "fake repo etalon prompt response declared files_at_etalon touched artefacts given "
    "task data skills skills_expanded tests probe sources_at_etalon tool_calls first_write",
    "trysquare.assay:Metric": "value reason judged unjudged",
    "trysquare.assay:ToolCall": "wrote",
    "trysquare.assay:validator": "cli",
    "trysquare.site": "setup",
    "trysquare.tasks": "tasks",
}
PARAMETERS = {
    "trysquare.agents.plugin:PluginAgent.locate": "self version",
    "trysquare.agents.plugin:Program": "version argv folders",
    "trysquare:load": "path reference",
    "trysquare.assay:Assay": "context",
    "trysquare.assay:Assay.tests": "self timeout",
    "trysquare.assay:Assay.probe": "self command write append drop timeout",
    "trysquare.assay:Assay.sources_at_etalon": "self pattern exclude",
    "trysquare.assay:Assay.first_write": "self path",
    "trysquare.assay:Metric": "value reason",
    "trysquare.assay:ToolCall": "name arguments failed",
    "trysquare.assay:validator.cli": "self argv",
    "trysquare.tasks:tasks": "scenarios output site",
}
FLAGS = {
    "init": "--from-rules --describe --from-skill --demo",
    "doit": "",
    "validate": "--config --ping",
    "run": "-o --output --config --repetitions --concurrency --timeout --only --group-by-cell --no-group-by-cell "
    "--resume --extend --overwrite --until-complete --dry-run --progress --no-progress",
    "render": "-o --output --config --repetitions --reference --html",
    "replay": "--scenario --config --rescore --rejudge",
    "form": "-o --output --config --repetitions --ingest",
    "compare": "",
    "parity": "--scenario --config --smoke --workdir",
    "power": "--baseline --effect --repetitions --from --at-least --price --budget --scenario --config",
    "ci": "--experiments --scenario --cell --label --allow --reuse-reference --no-reuse-reference",
    "site": "--out --source",
    "export": "--format --out",
    "schema": "",
}
DELTA = "prompt follow_up context system thinking provider model agent version command harness setup setup_once history use description"
KEYS = {
    schema.ScenarioFile: "scenario task tasks agent protocol validation verdict axes values presets variants harness",
    schema.ScenarioTable: "name title hypothesis",
    schema.TaskTable: "repo etalon prompt follow_up test_command prepare artefacts setup setup_once history data files expectations "
    "checks image",
    schema.ImageTable: "dockerfile context",
    checks.Check: "ran never_ran ok after_last_edit read never_read changed never_changed changed_only added "
    "never_added in_ used_skill never_used_skill used_tool never_used_tool said never_said passes when rule",
    schema.TextTable: "file text",
    schema.AgentTable: "provider model thinking name version command script aliases image",
    schema.ProtocolTable: "repetitions stop_early reference_repetitions baseline_days concurrency timeout max_turns attempts max_cost max_tokens",
    schema.ValidationTable: "mode metrics timeout command depends provider model thinking rubric pieces checks unchecked",
    schema.VerdictTable: "criterion reference validity draws seed over at_least",
    schema.AxesTable: "exclude include",
    schema.Delta: DELTA,
    schema.Include: f"{DELTA} name",
    schema.BrickTable: "kind repo tag load session paths model files exclude",
    config.ConfigFile: "repos harness defaults isolation cluster",
    config.Defaults: "workdir concurrency timeout attempts draws seed",
    config.IsolationTable: "backend env bind",
    config.ClusterTable: "scheduler",
    config.Folder: "folder",
    Script: "seed step",
    Step: "bash tool arguments say fail when unless chance",
}


def found_at(place):
    module, _, path = place.partition(":")
    found = importlib.import_module(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


@pytest.mark.parametrize("place", NAMES)
def test_names_still_import(place):
    owner = found_at(place)
    fields = getattr(owner, "__dataclass_fields__", {})
    assert [name for name in NAMES[place].split() if name not in fields and not hasattr(owner, name)] == []


@pytest.mark.parametrize("place", PARAMETERS)
def test_parameters_keep_their_names_and_order_and_new_ones_are_optional(place):
    released, today = PARAMETERS[place].split(), list(inspect.signature(found_at(place)).parameters.values())
    assert [each.name for each in today[: len(released)]] == released
    assert [each.name for each in today[len(released) :] if each.default is each.empty] == []


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command):
    flags = {flag for each in main.commands[command].params for flag in (*each.opts, *each.secondary_opts)}
    assert flags >= set(FLAGS[command].split())


@pytest.mark.parametrize("table", KEYS, ids=lambda table: table.__name__)
def test_tables_keep_their_keys_and_new_ones_are_optional(table):
    released = set(KEYS[table].split())
    assert table.model_fields.keys() >= released
    assert {key for key, field in table.model_fields.items() if field.is_required()} <= released


def test_doit_keeps_its_tasks():
    released = {f"task_{name}" for name in ("measure", "rescore", "site", "plan", "verify", "publish")}
    assert tasks().keys() >= released
