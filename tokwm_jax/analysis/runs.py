"""Reading a run folder's logs, finished or not."""

import itertools
import json
import logging
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokwm_jax.analysis.aggregate import standard_error
from tokwm_jax.core import limits, scores
from tokwm_jax.core.errors import InputError
from tokwm_jax.runtime import files
from tokwm_jax.stored.settings import translated

log = logging.getLogger(__name__)

MODES = ("aware", "agnostic")
CONTROLS = ("random", "held", "blindfolded")


class Evaluation(NamedTuple):
    step: int
    tasks_done: int
    boundary: bool
    game: str
    mode: str
    returns: list[float]
    cut: list[bool] | None = None  # for each episode, whether a time limit ended it, if the log says

    def as_logged(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def normalised(self) -> float | None:
        return scores.normalised(self.game, self.mean, self.cut)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def error(self) -> float | None:
        """The mean's standard error over episodes."""
        return standard_error(self.returns)


class Hole(NamedTuple):
    """A boundary evaluation that a log should have, and lacks."""

    tasks_done: int
    game: str
    mode: str


class RunLogs(NamedTuple):
    folder: Path
    config: dict[str, Any]
    evaluations: list[Evaluation]  # by step
    pretrained: dict[str, Any] | None
    grown: dict[str, Any] | None = None  # what it says of the checkpoint that it has grown from
    training_seconds: float | None = None  # online, without evaluation

    @property
    def offline_steps(self) -> int | None:
        """Of pretraining, and of the random play that fitted its tokenizer to games added later."""
        if not self.pretrained:
            return None if self.config.get("agent") == "tokwm" else 0
        later = (self.grown or {}).get("random_steps", 0)
        return self.pretrained["steps"] + (later if _is_count(later) else 0)

    @property
    def is_smoke(self) -> bool:
        return translated(self.config).get("preset") == "smoke"

    @property
    def lineage(self) -> str:
        """Runs that agree in this are no independent samples: they grew from one run, or have one seed."""
        if self.grown:
            return f"from {self.grown.get('ancestor') or self.grown.get('weights_sha256')}"
        return f"seed {self.config['seed']}" if "seed" in self.config else str(self.folder)

    @property
    def games(self) -> list[str]:
        """One cycle's sequence, in which a game may come twice."""
        return self.config["games"]

    @property
    def untrained(self) -> list[str]:
        """The games that are only scored."""
        return [game for game in dict.fromkeys(_scored(self.config)) if game not in self.games]

    @property
    def tasks(self) -> int:
        return len(self.games) * self.config.get("cycles", 1)

    @property
    def earlier(self) -> int:
        """How many of its first tasks were those of a run that it has grown from."""
        return len(_earlier(self.config))

    @property
    def budgets(self) -> list[int]:
        """The steps of its own games, which repeat."""
        return self.config.get("budgets") or [self.config["steps_per_game"]]

    @property
    def boundaries(self) -> list[int]:
        """The step at which each task begins, and the last one's end."""
        logged = {row.tasks_done: row.step for row in self.evaluations if row.boundary}
        steps = [0]
        for done in range(1, self.tasks + 1):
            usual = steps[-1] + self.budgets[(done - 1 - self.earlier) % len(self.budgets)]
            steps.append(logged.get(done, usual) if done <= self.earlier else usual)
        return steps

    def games_trained(self, row: Evaluation) -> float:
        if not self.earlier and len(self.budgets) == 1:
            return row.step / self.budgets[0]
        return float(np.interp(row.step, self.boundaries, range(self.tasks + 1)))

    @property
    def modes(self) -> list[str]:
        return [mode for mode in MODES if any(row.mode == mode for row in self.evaluations)]

    @property
    def holes(self) -> list[Hole]:
        """Up to where the log ends."""
        present = {(row.tasks_done, row.game, row.mode) for row in self.evaluations if row.boundary}
        reached = min(max(row.tasks_done for row in self.evaluations), self.tasks)
        due = itertools.product(range(reached + 1), dict.fromkeys(self.games), self.modes)
        # A game that a grown run has added is scored from then on.
        joined = {game: min(self.games.index(game), self.earlier) for game in self.games}
        return [Hole(*place) for place in due if place not in present and place[0] >= joined[place[1]]]

    @property
    def finished(self) -> bool:
        last = {
            (row.game, row.mode) for row in self.evaluations if row.boundary and row.tasks_done == self.tasks
        }
        return bool(self.modes) and last >= set(itertools.product(self.games, self.modes))

    def select(self, game: str, mode: str) -> list[Evaluation]:
        return [row for row in self.evaluations if row.game == game and row.mode == mode]


def _earlier(config: dict[str, Any]) -> list[str]:
    earlier = config.get("earlier")
    return earlier["games"] if isinstance(earlier, dict) and _is_names(earlier.get("games")) else []


def _scored(config: dict[str, Any]) -> list[str]:
    evaluation = config.get("evaluation")
    more = evaluation.get("games") if isinstance(evaluation, dict) else None
    return config["games"] + (more if _is_names(more) else [])


def read(folder: Path) -> RunLogs:
    if not (folder / "config.json").is_file():
        problem = "has no config.json, and no run below it" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}")
    config = files.read_json(folder / "config.json")
    games: Any = config.get("games")
    if not _is_names(games):
        raise InputError(f"{folder / 'config.json'}: games must be a list of names")
    for key, value in {
        "steps_per_game": config.get("steps_per_game"),
        "cycles": config.get("cycles", 1),
    }.items():
        if not _is_count(value) or value == 0:
            raise InputError(f"{folder / 'config.json'}: {key} must be a whole number above 0")
        config[key] = int(value)
    budgets = config.get("budgets", [])
    is_list = isinstance(budgets, list) and len(budgets) in (0, len(games))
    if not is_list or not all(isinstance(steps, int) and _is_count(steps) and steps for steps in budgets):
        raise InputError(f"{folder / 'config.json'}: budgets must have a whole number above 0 for each game")
    if config["cycles"] > limits.CYCLES:
        raise InputError(f"{folder / 'config.json'}: cycles must be at most {limits.CYCLES:,}")
    if earlier := _earlier(config):  # its whole history is one sequence
        config |= {"games": earlier + games * config["cycles"], "cycles": 1}
    evaluations, provenance = (
        _read_evaluations(folder / "evaluations.jsonl", _scored(config)),
        _provenance(folder),
    )
    found, grown = provenance.get("pretrained"), provenance.get("from")
    known = isinstance(found, dict) and _is_count(found.get("steps")) and _is_names(found.get("games"))
    seconds = provenance.get("seconds")
    training = seconds.get("training") if isinstance(seconds, dict) else None
    return RunLogs(
        folder,
        config,
        evaluations,
        found if known else None,
        grown if isinstance(grown, dict) else None,
        training if _is_number(training) else None,
    )


def _provenance(folder: Path) -> dict[str, Any]:
    """What the run says of its pretraining and its source. A report can do without."""
    found: dict[str, Any] = {}
    for path in filter(Path.is_file, (folder / "provenance.json", folder / "run.json")):
        try:
            found |= files.read_json(path)
        except InputError as error:
            log.warning("%s; left out", error)
    return found


def _read_evaluations(path: Path, games: list[str]) -> list[Evaluation]:
    if not path.is_file():
        raise InputError(f"{path} does not exist; a run writes it once pretraining is over")
    lines = files.read_lines(path)
    rows: dict[tuple[int, str, str], Evaluation] = {}
    for number, line in lines:
        try:
            row = _parse(json.loads(line), games)
        except json.JSONDecodeError as error:
            if number != lines[-1][0] or line.endswith("}"):
                raise InputError(f"{path}, line {number}: not JSON ({error.msg})") from error
            log.warning("%s, line %d: cut short, as by a kill; left out", path, number)
            continue
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        if rows.get((row.step, row.game, row.mode), row) != row:
            log.warning("%s, line %d: replaces an earlier row for the same step, game and mode", path, number)
        rows[row.step, row.game, row.mode] = row
    if not rows:
        raise InputError(f"{path} holds no evaluation yet")
    return sorted(rows.values(), key=lambda row: row.step)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= limits.RETURN


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(name, str) for name in value)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value == int(value)


def _parse(content: Any, games: list[str]) -> Evaluation:
    if not isinstance(content, dict):
        raise ValueError("expected a JSON object")
    if missing := [name for name in Evaluation._fields[:-1] if name not in content]:
        raise ValueError(f"{missing[0]} is missing")
    row = Evaluation._make(map(content.get, Evaluation._fields))
    for name, holds, wanted in [
        ("step", _is_count(row.step), "a whole number"),
        ("tasks_done", _is_count(row.tasks_done), "a whole number"),
        ("boundary", isinstance(row.boundary, bool), "true or false"),
        ("game", row.game in games, "one of config.json's games"),
        ("mode", row.mode in MODES + CONTROLS, f"one of {', '.join(MODES + CONTROLS)}"),
        (
            "returns",
            isinstance(row.returns, list) and row.returns and all(map(_is_number, row.returns)),
            f"a list of finite numbers, none beyond {limits.RETURN:g}",
        ),
        (
            "cut",
            row.cut is None or (isinstance(row.cut, list) and all(isinstance(x, bool) for x in row.cut)),
            "a list of true or false",
        ),
    ]:
        if not holds:
            raise ValueError(f"{name} must be {wanted}, got {str(content[name])[:60]!r}")
    return row._replace(step=int(row.step), tasks_done=int(row.tasks_done))
