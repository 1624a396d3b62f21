"""Two processes on loopback: training, being killed and resuming."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import python
from tests.test_devices import assert_agree, updates
from tokwm_jax.cli.main import main
from tokwm_jax.runtime import checkpoint, hosts

RUN = ("continual", "--config", "smoke", "--config.games=probe:catch,probe:dodge", "--config.hosts=2")
RUN += ("--config.evaluation.episodes=3", "--config.policy.frame_layers=0")
PLAIN = ("-m", "tokwm_jax")


def both(*commands):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        given = [
            (*command, "--coordinator", address, "--host", host) for host, command in enumerate(commands)
        ]
        return list(pool.map(lambda command: python(*command), given))


def train(folder, first=PLAIN, second=PLAIN, *more):
    return both(*((*start, *RUN, "--workdir", folder, *more) for start in (first, second)))


def killed(*where):
    return ("-m", "tests.killed", *where)


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts") / "run"
    for result in train(folder):
        assert result.returncode == 0, result.stderr
    return folder


@pytest.mark.slow
def test_hosts_share_weights_and_budget_but_not_experience(unbroken):
    folders = unbroken, unbroken / "hosts" / "1"
    runs = [read(folder / "run.json") for folder in folders]
    assert runs[0]["weights_sha256"] == runs[1]["weights_sha256"]
    assert [runs[0][key] for key in ("hosts", "devices", "online_steps")] == [2, 2, 128]
    saved = [checkpoint.Checkpoints(folder / "checkpoints" / "latest").latest().arrays for folder in folders]
    one, other = (arrays["agent/host/rows/action"] for arrays in saved)
    assert one.shape == other.shape == (2, 1, 32) and (one != other).any()
    one, other = (np.load(folder / "pretrain/data/probe_catch/rows.npy")["action"] for folder in folders)
    assert len(one) == len(other) == 128 and (one != other).any()
    rows = map(json.loads, (unbroken / "evaluations.jsonl").read_text().splitlines())
    assert {len(row["returns"]) for row in rows} == {3}


@pytest.mark.release
def test_killed_hosts_end_exactly_as_unbroken_ones(unbroken, tmp_path):
    # A signal to one host stops both, at the same update.
    results = train(tmp_path, PLAIN, killed("SIGTERM", "runtime.logs:MetricsLog.add", 70))
    assert [result.returncode for result in results] == [143, 143], results
    # One dies while saving, so the other is a checkpoint ahead.
    first, second = train(
        tmp_path, PLAIN, killed("SIGKILL", "protocol.driver:Driver._save", 8), "--config.save_seconds=0"
    )
    assert (first.returncode, second.returncode) == (1, -9) and "lost touch" in first.stderr, first.stderr
    for result in train(tmp_path):
        assert result.returncode == 0, result.stderr
    for name in ("evaluations.jsonl", "metrics.jsonl", "hosts/1/metrics.jsonl", "pretrain/model.jsonl"):
        assert (tmp_path / name).read_text() == (unbroken / name).read_text()
    run = read(tmp_path / "run.json")
    assert (
        run["weights_sha256"] == read(unbroken / "run.json")["weights_sha256"] and run["resumed_at"][-1] > 0
    )


@pytest.mark.release
def test_what_is_wrong_on_one_host_stops_both_and_loses_nothing(unbroken, tmp_path):
    command = (*PLAIN, *RUN, "--workdir", tmp_path / "new")
    for result in both(command, (*command, "--config.seed=1")):
        assert result.returncode == 2 and "differ in their command or settings" in result.stderr

    folder = shutil.copytree(unbroken, tmp_path / "copy")
    shutil.rmtree(folder / "hosts" / "1" / "checkpoints")
    (folder / "run.json").unlink()
    saved = sorted((folder / "checkpoints" / "latest").iterdir())
    for result in train(folder):
        assert result.returncode == 1 and "host 1 has lost checkpoints" in result.stderr, result.stderr
    assert sorted((folder / "checkpoints" / "latest").iterdir()) == saved


@pytest.mark.release
def test_two_hosts_give_the_update_of_one(tmp_path):
    for result in both(*(("-m", "tests.test_devices", tmp_path / f"{host}.npz") for host in (0, 1))):
        assert result.returncode == 0 and result.stdout.split()[-1] == "2", result.stderr
        assert "host 1, device 0 have drifted" in result.stderr
    for name, expected in updates().items():
        for host in (0, 1):
            found = np.load(tmp_path / f"{host}.npz")[name]
            assert_agree(found, expected, name)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, np.float16])
def test_a_later_host_reads_back_every_type_that_it_saves(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "index", lambda: 1)
    tree = {"ring": np.array([[1.5, -0.25, 3]], dtype), "time": np.array(2, dtype)}
    checkpoint.write(tmp_path / "saved", tree, {})
    found = checkpoint.fill(tree, checkpoint.read(tmp_path / "saved").arrays)
    assert found["ring"].dtype == dtype and found["ring"].tolist() == [[1.5, -0.25, 3]] and found["time"] == 2


@pytest.mark.parametrize(
    "more, address", [([], "localhost:29500"), (["--bind", "127.0.0.2"], "127.0.0.2:29500")]
)
def test_host_0_listens_on_the_coordinators_address_unless_told_another(more, address, tmp_path, monkeypatch):
    def initialize(*_, coordinator_bind_address, **__):
        raise SystemExit(coordinator_bind_address)

    monkeypatch.setattr(hosts.jax.distributed, "initialize", initialize)
    monkeypatch.setattr(hosts.jax.config, "update", lambda *_: None)
    monkeypatch.setattr(hosts.os, "environ", dict(hosts.os.environ))
    with pytest.raises(SystemExit, match=address):
        main([*RUN, "--workdir", str(tmp_path), "--coordinator", "localhost:29500", "--host", "0", *more])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "needs --coordinator"),
        (["--coordinator", "127.0.0.1:1", "--host", "2"], "from 0 to 1"),
        (["--coordinator", "127.0.0.1", "--host", "0"], "ADDRESS:PORT"),
        (["--config.hosts=1", "--host", "1"], "set --config.hosts"),
        (["--coordinator", "127.0.0.1:1", "--host", "0", "--bind", "127.0.0.1:1"], "without a port"),
        (["--config.hosts=4"], "env.count"),
    ],
)
def test_a_bad_address_is_refused_before_connecting(arguments, message, tmp_path, capsys):
    assert main([*RUN, "--workdir", str(tmp_path), *arguments]) == 2
    assert message in capsys.readouterr().err
