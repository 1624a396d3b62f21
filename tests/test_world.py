"""The public pure functions, under a user's own transformations."""

import ast
import json
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tokwm_jax
from tests import killed
from tests.helpers import KEY, ROOT, randomised
from tests.test_stored import EXPECTED, PLACES, frames_of
from tokwm_jax import InputError, lora, rl
from tokwm_jax.cli.main import main
from tokwm_jax.runs import saved


@pytest.fixture(scope="module", params=["vqvae", "stopped_grid", "per_game"])
def stored(request):
    """A family each: the run, its world, and real frames."""
    name = request.param
    run = tokwm_jax.load_run(PLACES[name])
    return name, run, run.world(EXPECTED[name]["game"]), frames_of(name)[:6]


@pytest.mark.slow
def test_the_world_gives_what_the_agent_and_its_dreams_give(stored):
    name, run, world, frames = stored
    actions, game = np.array([2, 0, 1, 1, 3, 2]), EXPECTED[name]["game"]
    assert jax.jit(run.tokenize)(frames).tolist() == EXPECTED[name]["tokens"][:6]
    assert_array_equal(jax.jit(run.decode)(run.tokenize(frames)), run.decode(run.tokenize(frames)))

    @jax.jit
    def after_those(params):
        state = world.start(params, frames[None], actions[None, :-1])
        return world.decide(params, state), world.step(params, state, actions[-1:], KEY)[1]

    (log_probs, value), outcome = after_those(world.params)
    expected = run.imagine(game, frames, actions, horizon=1)
    found = value, outcome.reward, outcome.done
    assert_allclose(found, (expected.values, expected.rewards, expected.terminations), rtol=1e-3, atol=1e-6)

    loaded, no = saved.load(PLACES[name]), np.zeros(1, bool)
    carry = loaded.agent.initial_carry(1)
    for time, frame in enumerate(frames):
        step = tokwm_jax.Step(frame[None], no.astype("f"), no | (time == 0), no, no)
        action, carry, extras = loaded.agent.act(loaded.params, carry, step, loaded.task(game), KEY)
    extras = extras[0] if name == "per_game" else extras
    assert log_probs.shape == (1, run.env(game).action_space.n)
    assert_allclose(log_probs[0, loaded.game(game).own(action)], extras.log_prob, atol=1e-5)


@pytest.mark.slow
def test_imagination_under_vmap_and_grad_with_rows_of_unlike_ages(stored):
    _, _, world, frames = stored
    params, start = jax.device_put(world.params), jax.jit(world.start)
    young = start(params, frames[None, :1], np.zeros((1, 0), int))
    old = start(params, frames[None], np.ones((1, 5), int))
    mixed = jax.tree.map(lambda *rows: jnp.concatenate(rows), young, old)
    reward = jax.jit(lambda state: world.step(params, state, np.ones(len(state.tokens), int), KEY)[1].reward)
    assert_allclose(reward(mixed), np.concatenate([reward(young), reward(old)]), rtol=1e-3, atol=1e-6)

    def worth(trained):
        own = params | {"model": params["model"] | trained["model"], "policy": trained["policy"]}
        dreams = jax.vmap(lambda key: world.imagine(own, mixed, key, horizon=3))(jax.random.split(KEY, 4))
        return dreams.reward.sum() + dreams.value.sum(), dreams

    trained = {"model": {"reward_head": params["model"]["reward_head"]}, "policy": params["policy"]}
    gradient, dreams = jax.jit(jax.grad(worth, has_aux=True))(trained)
    assert dreams.action.shape == dreams.done.shape == (4, 2, 3) and dreams.value.shape == (4, 2, 4)
    assert 0 < dreams.action.max() < world.actions and np.ptp(dreams.action, 0).any()
    # Each of the 32 values has the critic's bias in it once.
    assert gradient["policy"]["heads"]["critic"]["bias"][0] == pytest.approx(32 * world.reward_unit(params))
    assert any(leaf.any() for leaf in jax.tree.leaves(gradient["model"]))


@pytest.fixture(scope="module")
def fresh():
    config = tokwm_jax.get_config("smoke")
    config.games, config.model.dropout = ["probe:catch", "probe:shoot"], 0
    return tokwm_jax.build(config, "probe:shoot")


def test_the_models_loss_by_hand_and_its_gradient_through_lora(fresh):
    """A model of zeros is uniform over 32 codes, and expects no reward."""
    zeros = fresh.params | {"model": jax.tree.map(jnp.zeros_like, fresh.params["model"])}
    tokens, actions = np.arange(64).reshape(1, 4, 16) % 32, np.array([[3, 0, 1, 2]])
    rewards, first = np.array([[9, 0.5, 9, 3]], "f"), np.array([[1, 0, 1, 0]])
    play = tokens, actions, rewards, first, np.zeros((1, 4), bool)
    value, terms = jax.jit(fresh.model_loss)(zeros, *play)
    assert (terms["token_loss"], terms["reward_loss"]) == pytest.approx((np.log(32), (0.125 + 2.5) / 2))
    assert value == pytest.approx(np.log(32) + 10 * 1.3125 + 50 * terms["done_loss"])

    model = randomised(fresh.params["model"])

    def loss(adapter):
        return fresh.model_loss(fresh.params | {"model": lora.merge(model, adapter, alpha=2)}, *play)[0]

    gradient = jax.jit(jax.grad(loss))(lora.make({"token_head": model["token_head"]}, 2, KEY))
    kernel = gradient["token_head"]["logits"]["kernel"]
    assert kernel["up"].any() and not kernel["down"].any()


def test_lora_adapts_layers_that_are_named_as_its_own_factors_are():
    params = {"down": {"kernel": jnp.zeros((2, 1))}, "up": {"kernel": jnp.zeros((1, 2))}}
    adapters = jax.tree.map(jnp.ones_like, lora.make(params, 2, KEY))
    assert lora.merge(params, adapters, alpha=3)["down"]["kernel"].tolist() == [[3], [3]]


def test_eq_13_needs_no_devices():
    found = rl.normalise_advantages(jnp.array([[1.0, 3, 99]]), jnp.array([[True, True, False]]), floor=0.1)
    assert found[0, :2].tolist() == [-1, 1]


def test_bad_input_is_named(fresh, tmp_path):
    frames, params = np.zeros((2, 3, 84, 84, 3), np.uint8), fresh.params
    (tmp_path / "config.json").write_text(json.dumps({"agent": "mine:make"}))
    for call, message in [
        (lambda: fresh.start(params, frames[0], [[0, 0]]), r"frames must be uint8 \[B, T, 84, 84, 3\]"),
        (lambda: fresh.start(params, frames, np.zeros((2, 3), int)), r"actions must be integer \[2, 2\]"),
        (lambda: fresh.step(params, fresh.blank(2), [0, 4], KEY), "from 0 to 3"),
        (lambda: fresh.imagine(params, fresh.blank(2), KEY, horizon=0), "horizon must be"),
        (lambda: tokwm_jax.build("smoke", "Hero"), "unknown game"),
        (lambda: tokwm_jax.build(tmp_path / "config.json"), "would import 'mine'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("[!_]*.py")), ids=lambda path: path.stem)
def test_an_example_imports_only_public_names(path):
    imports = [x for x in ast.walk(ast.parse(path.read_text())) if isinstance(x, ast.ImportFrom)]
    for ours in (x for x in imports if "tokwm" in x.module):
        assert ours.module == "tokwm_jax" and {x.name for x in ours.names} <= set(tokwm_jax.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(("example", "more"), [("own_agent", []), ("plan", ["--config.extra.simulations=3"])])
def test_an_example_agent_trains_resumes_and_is_scored(example, more, tmp_path, capsys):
    lent = shutil.copytree(PLACES["stopped_grid"], tmp_path / "lent")
    command = [
        "continual",
        "--config",
        lent / "config.json",
        "--pretrained",
        lent,
        "--workdir",
        tmp_path / "run",
    ]
    command += [f"--config.agent=examples.{example}:make", "--config.games=minatar:breakout", *more]
    assert killed.here("SIGTERM", "runs.checked:Checked.learn", 2, command) == 143
    assert main(list(map(str, command))) == 0
    row = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert row["step"] == 64 and any(name.endswith("loss") for name in row)
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path / "run"), "--trust-code", "--json", "--episodes=2"]) == 0
    assert list(json.loads(capsys.readouterr().out)["games"]) == ["minatar:breakout"]


@pytest.mark.release
def test_the_manuals_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "functions.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["dreams"].reward.shape == (64, 1, 15) and np.ptp(names["dreams"].reward.sum(-1)) > 0


@pytest.mark.slow
def test_the_search_finds_what_the_policy_does_not_know():
    """In a stand-in world, only action 1 followed by action 0 pays."""
    from examples.plan import search

    class Corridor:
        def decide(self, params, state):
            return jnp.log(jnp.tile(jnp.array([0.7, 0.3]), (len(state), 1))), jnp.zeros(len(state))

        def step(self, params, state, action, key):
            state = 2 * state + action
            return state, tokwm_jax.Outcome(reward=1.0 * (state == 0b110), done=1.0 * (state > 3))

    assert search(Corridor(), (), jnp.ones(50, int), KEY, 16, 0.9).tolist() == [1] * 50
