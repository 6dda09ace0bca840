"""The scenario, config, prompt and form as editors save them: read the same, or refused with the cause."""

import os
import subprocess
import sys
import unicodedata
from dataclasses import replace

import pytest

from tests.lab import snapshot, trysquare
from trysquare.errors import Refusal
from trysquare.scenario.load import load_scenario
from trysquare.scoring.form_file import read_form

FORM = (
    '#| Café?\n\n[run.3c49eb7291c0]\ndiff = "form/3c49eb7291c0/diff.patch"\n# neat = true\nsize = 7.5  # é\n'
)
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
}
SPACED = {
    "no last line end": lambda text: text.rstrip().encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "indented": lambda text: text.replace("\n", "\n\t").encode(),
}
TOML = SAVED | SPACED


@pytest.fixture
def files(draft):
    draft.scenario["scenario"] = {"title": "Café"}
    draft.config["repos"]["café"] = "repo"
    draft.write({"prompt.md": "Fix the café.\n\nThen stop.\n", "form.toml": FORM})
    draft.save()
    return {"scenario": draft.path, "config": draft.root / "trysquare.toml"} | {
        "prompt": draft.folder / "prompt.md",
        "form": draft.folder / "form.toml",
    }


def meaning(files):
    (entry,) = read_form(files["form"], ["neat", "size"]).entries.values()
    return replace(load_scenario(files["scenario"]), text=""), entry.answers


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, way) for name in ("scenario", "config", "form") for way in TOML]
    + [("prompt", way) for way in SAVED],
)
def test_a_file_means_the_same_however_it_is_saved(files, name, way):
    scenario, _ = meaning(files)
    files[name].write_bytes(TOML[way](files[name].read_text("utf-8")))
    assert meaning(files) == (scenario, {"neat": True, "size": 7.5})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["scenario", "config", "prompt", "form"])
def test_another_encoding_is_refused_by_name(files, name, encoding):
    files[name].write_bytes(files[name].read_text("utf-8").encode(encoding))
    with pytest.raises(Refusal, match=rf"{files[name].name} is not UTF-8.*Save it as UTF-8"):
        meaning(files)


@pytest.mark.parametrize(
    ("pasted", "cause"),
    [
        (lambda text: f"```toml\n{text}```\n", "Markdown code fence"),
        (lambda text: text.replace(" = ", " =\xa0"), "no-break space"),
        (lambda text: text.replace('"', "\u201c", 1), "left double quotation mark"),
    ],
)
@pytest.mark.parametrize("name", ["scenario", "config", "form"])
def test_what_pasting_brings_is_named(files, name, pasted, cause):
    files[name].write_text(pasted(files[name].read_text("utf-8")), "utf-8")
    with pytest.raises(Refusal, match=cause):
        meaning(files)


@pytest.mark.parametrize(("declared", "named"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_the_reference_is_found_however_its_accents_are_encoded(draft, declared, named):
    cell = unicodedata.normalize(declared, "règle")
    draft.scenario["variants"] = {cell: {}}
    draft.scenario["verdict"]["reference"] = unicodedata.normalize(named, "règle")
    draft.save()
    assert load_scenario(draft.path).reference == cell


def test_any_other_name_that_only_looks_the_same_is_explained(draft):
    draft.scenario["presets"] = {"règle": {"context": "rule.md"}}
    draft.scenario["variants"]["rule"] = {"use": [unicodedata.normalize("NFD", "règle")]}
    assert "accents are encoded" in draft.refusal()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always UTF-8")
def test_a_path_that_the_locale_cannot_spell_is_refused(draft):
    draft.config["repos"]["app"] = "dépôt"
    draft.save()
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    argv = [sys.executable, "-m", "trysquare", "validate", draft.path]
    assert b"Use a UTF-8 locale" in subprocess.run(argv, env=env, capture_output=True).stderr


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["scenarios/s.toml", "trysquare.toml", "scenarios/prompt.md"])
def test_a_file_that_is_not_utf8_is_refused_by_name(draft, name, encoding):
    draft.save()
    (draft.root / name).write_bytes(("# é\n" + (draft.root / name).read_text()).encode(encoding))
    assert f"{draft.root / name} is not UTF-8" in trysquare("validate", draft.path, status=1)


@pytest.mark.parametrize(
    ("line", "name"), [('repo =\xa0"app"', "no-break space"), ("repo = “app”", "left double quotation mark")]
)
def test_a_pasted_character_that_breaks_the_toml_is_named(draft, line, name):
    draft.write({"s.toml": f"[task]\n{line}\n"})
    assert f"There is a {name} there" in trysquare("validate", draft.path, status=1)


def test_files_saved_with_a_bom_and_crlf_are_the_same_experiment(lab):
    lab.write({"prompt.md": "Corrige ça.\n修复它\n", "setup.sh": "#!/bin/sh\ntrue\n"})
    lab.scenario["task"]["setup"] = "setup.sh"
    lab.run()
    published = snapshot(lab.matrix)
    for path in (lab.path, lab.root / "trysquare.toml", *lab.folder.glob("*.md"), *lab.folder.glob("*.sh")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "0 runs to perform" in trysquare("run", lab.path, "-o", lab.output, "--resume")
    assert snapshot(lab.matrix) == published
