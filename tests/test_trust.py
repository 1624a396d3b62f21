"""A stored setting imports nothing unless the user says so."""

import json
import shutil
import sys

import pytest

import tokwm_jax
from tests.test_stored import STORED
from tests.test_sweep import write_study
from tokwm_jax.cli.main import main
from tokwm_jax.runs import study

GAME = "gym:stranger:CartPole-v1"
PLANTED = {
    "agent": "stranger:make",
    "tokenizer.kind": "stranger:make",
    "adapt.mode": "stranger:make",
    "imagine.objective": "stranger:make",
    "games": [GAME],
    "pretrain.games": [GAME],
    "evaluation.games": [GAME],
    "earlier.games": [GAME],
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Whether the module has run. It fails, so that no command goes further."""
    (tmp_path / "stranger.py").write_text("open(__file__ + '.ran', 'w').close()\nraise RuntimeError\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "stranger", raising=False)
    return (tmp_path / "stranger.py.ran").exists


def planted(tmp_path, key):
    folder = shutil.copytree(STORED / "vqvae", tmp_path / "run")
    config = group = json.loads((folder / "config.json").read_text())
    *groups, name = key.split(".")
    for inner in groups:
        group = group.setdefault(inner, {})
    group[name] = PLANTED[key]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("key", PLANTED)
def test_no_command_imports_what_a_stored_setting_names(key, tmp_path, imported, capsys):
    folder, new = planted(tmp_path, key), f"--workdir={tmp_path / 'new'}"
    for command in (
        *([name, str(folder)] for name in ("evaluate", "play", "diagnose", "export")),
        *([name, f"--workdir={folder}"] for name in ("continual", "pretrain")),
        ["continual", f"--config={folder / 'config.json'}", new],
        [*write_study(tmp_path, {"a": {}}, config=str(folder / "config.json"), overrides={}), "--status"],
        # A grown run takes its pretraining's games from the provenance.
        *[["continual", f"--from={folder}", new, "--dry-run"]] * (key != "pretrain.games"),
    ):
        assert main(command) == 2 and "would import 'stranger'" in capsys.readouterr().err, command
    with pytest.raises(tokwm_jax.InputError, match="trust_code=True"):
        tokwm_jax.load_run(folder)
    assert not imported()


def test_nor_what_the_provenance_names(tmp_path, imported, capsys):
    folder = shutil.copytree(STORED / "vqvae", tmp_path / "run")
    provenance = json.loads((folder / "provenance.json").read_text())
    provenance["pretrained"]["games"] = [GAME]
    (folder / "provenance.json").write_text(json.dumps(provenance))
    assert main(["continual", f"--from={folder}", f"--workdir={tmp_path / 'new'}"]) == 2
    assert "would import 'stranger'" in capsys.readouterr().err and not imported()


@pytest.mark.parametrize(
    "key, words",
    [
        ("agent", "evaluate RUN --trust-code"),
        ("games", f"evaluate RUN --games {GAME}"),
        ("agent", "continual --workdir RUN --config.agent=stranger:make"),
    ],
)
def test_it_is_imported_when_trusted_or_named(key, words, tmp_path, imported):
    main(words.replace("RUN", str(planted(tmp_path, key))).split())
    assert imported()


def test_naming_one_part_does_not_let_in_another(tmp_path, imported):
    folder = planted(tmp_path, "adapt.mode")
    own = "--config.imagine.objective=examples.own_objective:make"
    assert main(["continual", f"--workdir={folder}", own]) == 2 and not imported()


@pytest.mark.slow
def test_a_sweeps_own_jobs_are_trusted(tmp_path):
    write_study(tmp_path, {"own": {"agent": "examples.table_agent:make"}, "plain": {"agent": "random"}})
    own, plain = study.load(tmp_path / "study.py", tmp_path / "out", {}, [], [0])
    own.prepare()
    assert main(own.command[3:]) == 0 and own.finished and "--trust-code" not in plain.command
