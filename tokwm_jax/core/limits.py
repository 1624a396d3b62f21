"""Sizes beyond which a request is a mistake. They are checked before anything is built."""

STEPS = 10**9  # of one game, in one stage or episode
CYCLES = 1000
EPISODES = 10_000  # of one evaluation, each in an environment of its own
SEEDS = 1000  # of a study
ARMS = 1000  # that a grid makes
JOBS = 1000  # at once
LAYERS = 256  # of one stack
FRAMES = 1_000_000  # of one dream, video or diagnosis
ARRAY_BYTES = 4 * 10**9  # in one episode's file, once unpacked
RETURN = 1e100  # in a log; so no sum or square of returns overflows
