"""Reference scores, which put different games on one scale."""

from collections.abc import Sequence

# (random, human) on Atari-57, as tabulated in DeepMind's dqn_zoo. They were measured with no-op starts,
# not under this project's protocol, so they give a scale and are no baseline.
RANDOM_AND_HUMAN = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0),
    "RoadRunner": (11.5, 7845.0),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7),
    "StarGunner": (664.0, 10250.0),
    "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
    "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}

PROBE_BEST = {"probe:catch": 10.0, "probe:dodge": 10.0, "probe:shoot": 100.0}


# On MinAtar: our own random play, and DQN at a million steps, read off the curves in kenjyoung/MinAtar.
RANDOM_AND_GOAL = {
    "minatar:asterix": (0.5, 7.0),
    "minatar:breakout": (0.4, 9.0),
    "minatar:freeway": (0.4, 48.0),
    "minatar:seaquest": (0.1, 1.0),
    "minatar:space_invaders": (4.0, 33.0),
}

SCALES = {
    "0 is random and 1 is human on Atari": RANDOM_AND_HUMAN,
    "0 is random and 1 is about DQN at a million steps on MinAtar": RANDOM_AND_GOAL,
    "1 is the best possible on a probe game": {game: (0.0, best) for game, best in PROBE_BEST.items()},
}


def scale(game: str) -> str | None:
    """What its normalised score means, if it has one."""
    return next((meaning for meaning, games in SCALES.items() if game in games), None)


def references(game: str) -> tuple[float, float] | None:
    """The scores that count as 0 and 1, if it has them."""
    return next((games[game] for games in SCALES.values() if game in games), None)


def cut_short(game: str, cut: Sequence[bool] | None) -> bool:
    """Whether a time limit ended most episodes. The humans played whole games, and a Pong that is stopped
    before it is lost would be halfway to them."""
    return game in RANDOM_AND_HUMAN and cut is not None and 2 * sum(cut) > len(cut)


def normalised(game: str, score: float, cut: Sequence[bool] | None = None) -> float | None:
    """`cut` says of each episode whether a time limit ended it."""
    if (known := references(game)) is None or cut_short(game, cut):
        return None
    low, high = known
    return (score - low) / (high - low)
