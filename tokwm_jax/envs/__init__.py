"""Games: Atari through EnvPool, and the probe games."""
