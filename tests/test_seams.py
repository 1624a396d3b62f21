"""A user's own tokenizer, adapter, objective and settings."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tokwm_jax
from tests import killed
from tests.helpers import KEY, CountingPool, make_agent, python, random_windows, randomised, tiny
from tests.test_stored import EXPECTED, STORED, frames_of
from tokwm_jax.cli.arguments import split_overrides
from tokwm_jax.cli.main import main
from tokwm_jax.envs import games
from tokwm_jax.method import adapters
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.pretraining import Pretrainer
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.runs import work, workdir
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint, files
from tokwm_jax.runtime.dataset import Dataset

SMALL = ["--config=smoke", "--config.games=probe:catch,probe:shoot", "--config.policy.frame_layers=0"]
PARTS = {"tokenizer.kind": "own_tokenizer", "adapt.mode": "own_adapter", "imagine.objective": "own_objective"}


@pytest.mark.release
def test_all_three_examples_pretrain_resume_on_two_devices_and_are_diagnosed_and_played(tmp_path):
    own = [f"--config.{key}=examples.{name}:make" for key, name in PARTS.items()]
    own += ["--config.extra.side=3", "--config.extra.bonus=0.5", "--workdir", tmp_path]
    assert killed.here("SIGTERM", killed.LEARNING, 6, ["continual", *SMALL, *own]) == 143
    result = python(
        "-m", "tokwm_jax", "continual", "--workdir", tmp_path, "--trust-code", JAX_NUM_CPU_DEVICES="2"
    )
    assert result.returncode == 0, result.stderr
    assert 0 < json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["policy/good"] < 1

    run, frames = tokwm_jax.load_run(tmp_path, trust_code=True), frames_of("pretraining")
    assert run.tokenize(frames).shape == (24, 9) and run.imagine("probe:catch", frames[0]).tokens.shape == (
        15,
        9,
    )
    assert np.abs(run.decode(run.tokenize(frames)) - frames.astype(int)).mean() < 10
    first, second = (
        checkpoint.read(tmp_path / f"checkpoints/after_game_{n}").arrays["plastic/token_head/logits/up"]
        for n in (1, 2)
    )
    assert first[0].any() and not first[1].any() and second[1].any()  # each game trains its own
    assert main(["diagnose", str(tmp_path), "--steps=80", "--trust-code"]) == 0
    assert (
        main(["play", str(tmp_path), "--steps=2", "--trust-code", "--video", str(tmp_path / "play.gif")]) == 0
    )


@pytest.mark.release
def test_the_example_family_gets_pretraining_lora_resume_two_devices_and_a_diagnosis(tmp_path):
    own = ["--config.model.kind=examples.own_model:make", "--config.evaluation.max_steps=10"]
    assert (
        killed.here("SIGTERM", killed.LEARNING, 2, ["continual", *SMALL, *own, "--workdir", tmp_path]) == 143
    )
    result = python(
        "-m", "tokwm_jax", "continual", "--workdir", tmp_path, "--trust-code", JAX_NUM_CPU_DEVICES="2"
    )
    assert result.returncode == 0, result.stderr
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["devices"], run["resumed_at"]) == (2, [32])
    arrays = checkpoint.read(tmp_path / "checkpoints" / "after_game_2").arrays
    assert arrays["plastic/trunk/memory/GRUCell_0/hn/kernel/up"].any()
    assert main(["diagnose", str(tmp_path), "--steps=80", "--trust-code"]) == 0


def test_an_adapter_that_the_family_would_ignore_is_refused(tmp_path, capsys):
    own = ["--config.model.kind=examples.own_model:make", "--config.adapt.mode=examples.own_adapter:make"]
    assert main(["continual", *SMALL, *own, f"--workdir={tmp_path}"]) == 2
    assert "reads none of its weights" in capsys.readouterr().err


@pytest.mark.slow
def test_an_adapter_by_row_equals_merging_each_rows_own():
    config = tiny(adapt__mode="examples.own_adapter:make", adapt__rank=2, adapt__alpha=6)
    agent = make_agent(config, [games.load(name) for name in config.games])
    params = randomised(jax.eval_shape(lambda: agent.init(KEY).params))
    batch = random_windows(3, 3, 32)._replace(game=np.array([1, 0, 1]), known=np.array([True, True, False]))
    logits = jax.jit(lambda model: agent.model_learner.predict(model, params.scale, batch)[0].token_logits)
    found = logits(adapters.assemble(agent.adapter, params.frozen, params.plastic, batch.game, batch.known))

    def merged(frozen, plastic, own):
        if "down" in plastic:
            return frozen | {"kernel": frozen["kernel"] + 3 * plastic["down"][own] @ plastic["up"][own]}
        return frozen | {name: merged(frozen[name], plastic[name], own) for name in frozen if name in plastic}

    for row, own in enumerate([1, 0, 2]):
        assert_allclose(
            found[row], logits(params.plastic | merged(params.frozen, params.plastic, own))[row], atol=1e-4
        )

    fresh = jax.tree.map_with_path(
        lambda path, x: x * (np.arange(3) != 1)[:, None, None] if path[-1].key == "up" else x, params.plastic
    )
    for game, source in (1, 2), (0, 0):
        begun = adapters.begin_game(agent.adapter, jax.device_put(fresh), game)["token_head"]["logits"]["up"]
        assert_allclose(begun[game], fresh["token_head"]["logits"]["up"][source], rtol=1e-6)


@pytest.mark.parametrize("count", [4, 16, 64])
def test_the_vqvae_has_any_square_of_tokens_and_each_sees_its_own_part(count):
    networks = Networks(tiny(tokenizer__tokens=count, tokenizer__decoder_context=True), 1)
    weights, side = randomised(jax.eval_shape(networks.init_tokenizer, KEY)), int(count**0.5)
    frames = np.zeros((3, 84, 84, 3), np.uint8)
    frames[1, :4, :4] = frames[2, 76:80, 76:80] = 255
    decoded, vectors, tokens = jax.jit(networks.tokenizer.network.apply)({"params": weights}, frames)
    changed = [np.flatnonzero((vectors[row] != vectors[0]).any(-1)).tolist() for row in (1, 2)]
    assert changed == [[0], [count - 1]] and networks.tokenizer.grid == (side, side)
    assert tokens.shape == (3, count) and decoded.shape == frames.shape


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        (
            "tokenizer.kind",
            "too_few_tokens",
            "encode must give whole numbers [3, 36] for 3 frames, got int32 [3, 5]",
        ),
        ("tokenizer.kind", "grey_frames", "decode must give floats [3, 84, 84, 3]"),
        ("tokenizer.kind", "no_codes", "codes must be 2 to 32768, got None"),
        ("tokenizer.kind", "a_loss_for_each_step", "must return a Tokenizer"),
        ("model.kind", "no_family", "must return a Family, got NoneType"),
        ("model.kind", "a_policy_without_a_trunk", "top-level modules must be among ('trunk', 'heads')"),
        ("adapt.mode", "loses_the_head", "token_head"),
        ("adapt.mode", "grows", "begin_game must keep"),
        ("adapt.mode", "no_codes", "it lacks weights"),
        ("imagine.objective", "a_loss_for_each_step", "the loss must be a scalar"),
        ("imagine.objective", "grows", "must return a function"),
        ("imagine.objective", "needs_a_setting", "KeyError: 'Rate'"),
    ],
)
def test_a_part_of_the_wrong_shape_is_refused_by_name_at_the_start(key, name, message, tmp_path, capsys):
    part = f"{key}=tests.faulty_parts:{name}"
    assert main(["continual", *SMALL, f"--config.{part}", f"--workdir={tmp_path / 'run'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert part in line and message in line and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("beyond_its_codes", "from 32 to 32"), ("fits_another_shape", "centres is (3,)")]
)
def test_what_shapes_cannot_show_is_refused_before_the_model_trains(name, message, tmp_path, capsys):
    assert (
        main(
            [
                "pretrain",
                *SMALL,
                f"--config.tokenizer.kind=tests.faulty_parts:{name}",
                f"--workdir={tmp_path}",
            ]
        )
        == 2
    )
    assert message in capsys.readouterr().err and not (tmp_path / "pretrain/model.jsonl").exists()


def test_own_settings_are_parsed_stored_and_compared_with_their_case(tmp_path):
    typed = ["Rate=1e-3", "rate=3", "my-name=Big Ben", "on=True", "odd=nan"]
    config = resolve("smoke", split_overrides([f"--config.extra.{text}" for text in typed])[1])
    assert config.extra == {"Rate": 0.001, "rate": 3, "my-name": "Big Ben", "on": True, "odd": "nan"}
    assert [type(config.extra[name]) for name in ("rate", "on")] == [int, bool]
    config.extra["text"] = "007"  # as from a config file, whose values are not parsed
    files.write_json(tmp_path / "config.json", dataclasses.asdict(config))
    assert resolve(str(tmp_path / "config.json")) == config
    with pytest.raises(tokwm_jax.InputError, match=r"extra\.my-name is 'Big Ben' there and 'big ben' here"):
        workdir.check(
            tmp_path, dataclasses.asdict(resolve(str(tmp_path / "config.json"), {"extra.my-name": "big ben"}))
        )


def test_own_settings_bind_a_pretraining_only_under_a_users_tokenizer():
    for kind, shared in ("vqvae", True), ("examples.own_tokenizer:make", False):
        one, other = (workdir.pretraining_settings(tiny(tokenizer__kind=kind, extra__side=n)) for n in (4, 6))
        assert (one == other) == shared


@pytest.mark.slow
def test_a_users_agent_borrows_the_pretrained_model_keeps_it_and_is_charged_for_it(tmp_path, capsys):
    lent, folder = shutil.copytree(STORED / "pretraining", tmp_path / "lent"), tmp_path / "run"
    own = ["--config.agent=tests.faulty_parts:borrower", f"--pretrained={lent}", f"--workdir={folder}"]
    assert main(["continual", *SMALL, *own]) == 0
    assert (
        main(["report", str(tmp_path / "run")]) == 0 and "Pretrained on 512 steps" in capsys.readouterr().out
    )
    shutil.rmtree(lent)
    player, expected = (
        tokwm_jax.load_run(folder, trust_code=True).player("probe:catch"),
        EXPECTED["pretraining"]["tokens"] @ np.arange(16) % 3,
    )
    assert [player.act(frame) for frame in frames_of("pretraining")] == expected.tolist() and expected.std()


class SmallPool(CountingPool):
    def step(self, actions, ids=None):
        step = super().step(actions, ids)
        return step._replace(frame=step.frame[:, :10, :10])


def test_the_frames_size_follows_from_the_games(tmp_path, monkeypatch):
    suite = games.Suite(
        str, lambda name: np.ones(18, bool), lambda name, options: SmallPool(options), frame=(10, 10, 3)
    )
    monkeypatch.setitem(games.SUITES, "small", suite)
    config = tiny(games="small:counting", tokenizer__kind="examples.own_tokenizer:make", extra__side=5)
    options, rng = config.env.options(2, 0), np.random.default_rng(0)
    collect_random(games.load("small:counting"), options, 64, tmp_path / "data", rng)
    trainer = Pretrainer(config, [data := Dataset(tmp_path / "data")], tmp_path, 0, 0, None)
    weights, frames = trainer.train_tokenizer(), data.frames(np.arange(4))
    tokens = trainer.networks.tokenize(weights, frames)
    assert tokens.shape == (4, 25) and work.count(config, True, True).steps["act"].flops > 0
    assert_allclose(255 * trainer.networks.decode(weights, tokens), frames, atol=1e-3)
    for changes, message in [
        ({"games": "small:counting", "tokenizer.kind": "tracks"}, "tracks takes frames of"),
        ({"games": "small:counting,Hero"}, "must share a frame size"),
    ]:
        with pytest.raises(tokwm_jax.InputError, match=message):
            tiny(**changes)
