"""Rewrites the tables in the README and docs that come from the code and from `experiments/results`.

A page asks for one with `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable
from pathlib import Path

from experiments import (
    atari_tables,
    benchmark_tables,
    plasticity_tables,
    retention_tables,
    routing_tables,
    score_tables,
    search_tables,
)
from experiments.benchmark_tables import Table
from experiments.score_tables import RESULTS

__all__ = ["PAGES", "RESULTS", "ROOT", "refreshed"]

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

LINKS = (
    "wrong_action_nats",
    "reward_skill",
    "done_skill",
    "return_imagined",
    "return_real",
    "player_steps_imagined",
)

ATARI_LINKS = ("sprites_kept", "wrong_action_nats", "reward_skill", "done_skill", "open_loop_correlation")

TABLES: dict[str, Callable[[], Table]] = {
    "paper small": score_tables.paper_small,
    "two games": score_tables.two_games,
    "ladder": score_tables.ladder,
    "planning": score_tables.planning,
    "imagination": score_tables.imagination,
    "imagination diagnosis": lambda: score_tables.diagnosis("imagination/*_dreams/seed0", LINKS),
    "minatar": retention_tables.finals,
    "minatar headline": retention_tables.headline,
    "baseline search": search_tables.search,
    "retention": retention_tables.retention,
    "routing": routing_tables.routing,
    "look alikes": routing_tables.look_alikes,
    "forgetting": lambda: plasticity_tables.forgetting("plasticity"),
    "paper forgetting": lambda: plasticity_tables.forgetting("plasticity_paper"),
    "transfer": plasticity_tables.transfer,
    "quick": lambda: score_tables.sequence("quick", 1),
    "atari": lambda: atari_tables.dreams(with_seeds=True),
    "atari headline": lambda: atari_tables.dreams(with_seeds=False),
    "atari finals": atari_tables.finals,
    "atari more": atari_tables.more,
    "atari three": atari_tables.three,
    "atari three changes": atari_tables.three_changes,
    "atari diagnosis": lambda: score_tables.diagnosis("atari/tokwm/seed0", ATARI_LINKS),
    "speed": benchmark_tables.speed,
    "whole runs": score_tables.whole_runs,
    "accelerator speed": benchmark_tables.accelerator_speed,
    "gpu short": lambda: score_tables.sequence("gpu", 0, "short"),
    "accelerator checks": benchmark_tables.accelerator_checks,
    "run cost": benchmark_tables.run_cost,
}


def markdown(name: str) -> str:
    header, rows = TABLES[name]()
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def refreshed(text: str) -> str:
    pattern = r"(<!-- table: ([\w ]+) -->\n).*?(<!-- end -->)"
    return re.sub(
        pattern, lambda found: f"{found[1]}\n{markdown(found[2])}\n{found[3]}", text, flags=re.DOTALL
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
