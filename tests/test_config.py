"""Settings as people type them, and mistakes that explain themselves."""

import errno
import json
import re
import shutil

import jax
import pytest

from tests.helpers import KEY, ROOT
from tokwm_jax.cli.arguments import split_overrides
from tokwm_jax.cli.main import main
from tokwm_jax.core import settings
from tokwm_jax.method.networks import Networks
from tokwm_jax.models import families
from tokwm_jax.runs import plan, workdir
from tokwm_jax.runs.config import resolve
from tokwm_jax.runs.presets import PRESETS
from tokwm_jax.runtime.logs import Journal


def typed(*words):
    rest, overrides = split_overrides(words)
    return resolve(rest[rest.index("--config") + 1], overrides)


@pytest.mark.parametrize("text", ["1e5", "100_000", "100000.0", " 100000"])
def test_counts(text):
    steps = typed(f"--config.steps_per_game={text}", "--config", "smoke").steps_per_game
    assert steps == 100_000 and type(steps) is int


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["=False"], False), (["", "false"], False), (["=0"], False), (["", "TRUE"], True), ([""], True)],
)
def test_flags(words, expected):
    config = typed("--config.evaluation.controls" + words[0], *words[1:], "--config", "smoke")
    assert config.evaluation.controls is expected


@pytest.mark.parametrize(
    "words",
    [
        ["Hero,Krull"],
        ["hero, krull"],
        ["Hero,", "Krull"],
        ["Hero", ",", "Krull"],
        ["('Hero', 'Krull')"],
        ['["Hero","Krull",]'],
    ],
)
def test_lists_of_games(words):
    assert typed("--config.games", *words, "--config", "smoke").games == ("Hero", "Krull")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_config_file_starts_from_a_preset(preset, tmp_path):
    path = tmp_path / "my config.py"
    path.write_text(
        "import tokwm_jax\n"
        "def get_config():\n"
        f"    config = tokwm_jax.get_config({preset!r})\n"
        "    config.games, config.steps_per_game, config.adapt.rank = ['ms_pacman'], 1e4, 2\n"
        "    return config\n"
    )
    changes = {"games": "MsPacman", "steps_per_game": 10_000, "adapt.rank": 4}
    assert resolve(str(path), {"adapt.rank": "4"}) == resolve(preset, changes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config quik", "unknown preset 'quik'; did you mean 'quick'?"),
        ("--config absent.py", "absent.py does not exist"),
        ("--config a.yaml", "or a .py file"),
        ("--config.sed=1", "did you mean 'seed'?"),
        ("--config.horizon=1", "did you mean 'imagine.horizon'"),
        ("--config.model=big", "model is a group of settings"),
        ("--config.games=Hero,Krul", "did you mean 'Krull'?"),
        ("--config.games=", "games is empty"),
        ("--config.imagine.siblings=3", "multiple of the number of devices x imagine.siblings (3)"),
        ("--config.tokenizer.kind=sprites", "only for what an earlier release stored; use objects"),
        ("--config.env.picture=0.1.0", "only for what an earlier release stored"),
        ("--config.policy.reach=2", "is a setting of model.kind=grid, and these networks are sequence"),
        ("--config=quick --config.model.dropout=0.1", "is a setting of model.kind=sequence"),
        ("--config.model.kind=tracks", "needs tokenizer.kind=tracks"),
        ("--config.env.warm_up=8 --config.agent=impala", "must learn in dreams alone"),
        ("--config=tracks --config.pretrain.games=Hero", "SpaceInvaders is not one"),
        ("--config.agent=tokvm", "did you mean 'tokwm'?"),
        ("--config.seed=1.5", "seed must be a whole number"),
        ("--config.seed", "seed must be a whole number"),
        ("--config.seed -1", "seed must be at least 0"),
        ("--config.imagine.rate=nan", "must be a finite number"),
        ("--config.imagine.discount=1", "must be below 1"),
        ("--config.evaluation.controls=maybe", "must be true or false"),
        ("--config.model.heads=3", "model.width (16) must be a multiple of"),
        ("--config.steps_per_game=101", "steps_per_game (101) must be a multiple of env.count (2)"),
        ("--config.replay_capacity=3", "must hold one rollout"),
        ("--config.platform=gpu", "platform is 'gpu', but JAX found only 'cpu'"),
        ("--config.imagine.batch=1e10", "lower imagine.batch"),
        ("--pretrained nowhere", "nowhere does not exist"),
        ("--pretrained . --config.agent=random", "has no use for it"),
        ("--pretrained ~nobody-at-all/x", "names no user's home"),
        ("--workdir runs[1]", "the path holds '['"),
        ("--config absent.json", "cannot read absent.json"),
        ("--config.agent=impala --config.impala.batch=17", "a game gives 16 unrolls of 4 steps"),
        ("--config.env.unroll=1e8 --config.replay_capacity=1e9", "env.unroll or the number"),
        ("--minutes 0", "expected a number above 0"),
        ("--minutes nan", "expected a number above 0"),
        ("--json", "--json goes with --dry-run"),
        ("--seed 1", "unrecognized arguments: --seed"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_before_any_work(words, message, tmp_path, capsys):
    assert main(["continual", "--config", "smoke", "--workdir", str(tmp_path / "run"), *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [("x = 1", "must define get_config"), ("1 / 0", "ZeroDivisionError"), ("raise SystemExit", "SystemExit")],
)
def test_a_broken_config_file(source, message, tmp_path, capsys):
    (tmp_path / "c.py").write_text(source)
    assert main(["pretrain", "--config", str(tmp_path / "c.py")]) == 2
    assert message in capsys.readouterr().err


def test_someone_elses_files_are_not_overwritten(tmp_path, capsys):
    (tmp_path / "metrics.jsonl").write_text("precious")
    assert main(["continual", "--config", "smoke", "--workdir", str(tmp_path)]) == 2
    assert (
        "metrics.jsonl" in capsys.readouterr().err and (tmp_path / "metrics.jsonl").read_text() == "precious"
    )


def test_a_second_process_is_refused(tmp_path, capsys):
    with workdir.locked(tmp_path):
        assert main(["continual", "--config", "smoke", "--workdir", str(tmp_path)]) == 2
    assert "another process" in capsys.readouterr().err


def test_a_run_that_would_fill_the_disk_is_refused(tmp_path, capsys, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert main(["pretrain", "--config", "smoke", "--workdir", str(tmp_path / "run")]) == 2
    assert "more disk" in capsys.readouterr().err


def test_a_disk_that_fills_gives_one_line_and_the_run_can_go_on(tmp_path, capsys, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = [
        "continual",
        "--config",
        "smoke",
        "--config.agent=random",
        "--config.games=probe:catch",
        "--workdir",
        str(tmp_path),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "write", full)
        assert main(command) == 1
    assert "the disk is full" in capsys.readouterr().err.splitlines()[-1]
    assert main(command) == 0


@pytest.mark.slow
def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, capsys):
    assert main(["continual", "--dry-run", "--config", "smoke", "--workdir", str(tmp_path / "run")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"steps: online 128", "steps: pretraining 512"} <= set(lines) and not (tmp_path / "run").exists()


def dry_run(capsys, *words):
    assert main(["continual", "--dry-run", "--json", "--workdir", "nowhere", "--config", *words]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_paper_preset_has_the_updates_to_learn_and_fits_a_small_card(capsys):
    found = dry_run(capsys, "paper", "--config.precision=bfloat16")
    assert found["model_updates"] == found["policy_updates"] == 6 * 25_000
    assert found["most_evaluation_calls"] == 13 * 10_000 < found["training_calls"] == 150_000
    assert max(found["device_bytes"].values()) < 0.75 * 16e9  # JAX takes three quarters of a card


def changed_from_the_paper(preset):
    return {
        key
        for key, value, field in settings.walk(resolve(preset))
        if field.metadata["rule"].stated and value != field.default
    }


def test_paper_changes_no_stated_value_and_the_manual_lists_each_that_the_others_change():
    manual = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    assert not changed_from_the_paper("paper")
    for key in (changed_from_the_paper("paper_small") | changed_from_the_paper("gpu")) - {"games"}:
        assert f"`{key}`" in manual, key


def test_paper_small_differs_from_the_papers_tables_in_sizes_and_rates_alone():
    sizes = {"games", "tokens", "codes", "width", "layers", "heads", "hidden", "window", "batch", "epochs"}
    others = {
        key
        for key in changed_from_the_paper("paper_small")
        if re.split("[._]", key)[-1] not in sizes | {"rate"}
    }
    assert others == {"model.dropout", "imagine.critic_weight"}  # a rate, and a weight that the tables lack
    config = resolve("paper_small")
    assert config.policy.frame_layers and config.policy.temporal_layers and config.model.window > 1
    assert not config.imagine.real.batch and families.kind_of(config) == "sequence"
    assert config.steps_per_game + config.pretrain.steps_per_game <= 100_000


@pytest.mark.parametrize(
    ("agent", "updates", "steps"),
    [
        ("random", 0, []),
        ("examples.table_agent:make", None, []),
        ("impala", 8, ["act", "policy_update"]),  # 128 steps, 16 to a batch
        ("clear", 8, ["act", "policy_update"]),
        ("ewc", 8, ["act", "policy_update", "fisher"]),
        ("progress_compress", 8, ["act", "policy_update", "fisher", "compress_update"]),
    ],
)
@pytest.mark.slow
def test_a_dry_run_counts_every_agents_work(agent, updates, steps, capsys):
    found = dry_run(capsys, "smoke", f"--config.agent={agent}")
    assert (found["policy_updates"], list(found["work"])) == (updates, steps)
    assert bool(found["flops"]) == bool(steps) and found["evaluation_episodes"] == 24


@pytest.mark.slow
def test_track_tokens_take_no_updates(capsys):
    found = dry_run(capsys, "tracks")
    assert (found["tokenizer_updates"], found["policy_updates"]) == (0, 16_500)


@pytest.mark.parametrize(
    ("words", "message"), [([], "give --config"), (["--workdir", "nowhere"], "holds no run")]
)
def test_without_a_config_there_must_be_a_run(words, message, capsys):
    assert main(["continual", *words]) == 2 and message in capsys.readouterr().err


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def test_the_paper_preset_builds_table_13():
    config = resolve("paper")
    networks = Networks(config, len(config.games))
    inits = networks.init_tokenizer, networks.init_model, networks.init_policy
    tokenizer, model, policy = (jax.eval_shape(init, KEY) for init in inits)
    block = 4 * (512 * 512 + 512) + 2 * 512 * 2048 + 2048 + 512 + 4 * 512
    assert tokenizer["codebook"].shape == (512, 512)
    assert model["conditioner"]["ids"]["embedding"].shape == (6, 512)
    bias = 8 * (7 * 7 + 3)  # for each head, the offsets on a grid of 4 x 4 and the action's three
    assert count(policy["trunk"]["temporal"]) == 6 * block + 2 * 512
    assert count(model["trunk"]["stack"]) == 6 * (block + 8 * bias) + 2 * 512
    assert count(policy["trunk"]["frame"]) == 2 * (block + bias) + 2 * 512
    assert policy["trunk"]["pool"]["query"]["kernel"].shape == (512, 8, 64)
    assert count(policy["heads"]) == 513 * (18 + 2) + 1
    assert (config.model.heads, config.model.dropout) == (8, 0.2)
    adapters = 6 * 8 * (4 * 1024 + 2 * 2560) + 8 * 1024 + 8 * 513  # the last is the copy logit's
    others = count([model[name] for name in ("reward_head", "done_head", "conditioner")])
    assert plan.make(config, True, True).parameters["plastic online (lora)"] == adapters + others


def test_the_paper_preset_trains_by_table_14():
    config = resolve("paper")
    tokenizer, policy = config.pretrain.tokenizer, config.imagine
    assert (tokenizer.rate, tokenizer.weight_decay, tokenizer.codebook_rate) == (3e-4, 1e-4, 1e-4)
    assert (tokenizer.batch, tokenizer.epochs, tokenizer.ema_decay, tokenizer.commitment) == (
        256,
        100,
        0.8,
        0.1,
    )
    for stage, own in [(config.pretrain.model, (512, 5, 1, 1)), (config.adapt, (32, 1, 10, 50))]:
        assert (stage.batch, stage.clip, stage.reward_weight, stage.done_weight) == own
        assert (stage.trunk_rate, stage.token_head_rate, stage.conditioner_rate) == (1e-4,) * 3
        assert (stage.heads_rate, stage.weight_decay) == (1e-5, 1e-2)
    assert (config.model.window, config.env.sticky) == (8, 0.25)
    assert (policy.horizon, policy.stop_threshold, policy.discount, policy.trace_decay) == (
        15,
        0.9,
        0.99,
        0.95,
    )
    assert (policy.batch, policy.rate, policy.weight_decay, policy.clip) == (128, 1e-4, 3e-4, 1)
    assert (policy.cosine_periods, policy.entropy_weight, policy.entropy_target) == (200, 0.02, 0.3)


def test_settings_lists_keys_by_a_word_of_their_name_or_meaning(capsys):
    assert main(["settings", "--config=smoke", "--config.extra.Horizon=2", "HORIZON", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["imagine.horizon"] == {"value": 4, "meaning": "imagined steps H (the paper has 15)"}
    assert found["extra.Horizon"]["value"] == 2 and "imagine.eventful" in found and "seed" not in found
    assert main(["settings", "sticky"]) == 0 and "env.sticky = 0.25\n" in capsys.readouterr().out
    assert main(["settings", "imagine.horizn"]) == 2 and "'imagine.horizon'?" in capsys.readouterr().err
