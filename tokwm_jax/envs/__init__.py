"""Games: Atari through EnvPool, Gymnasium environments, and the probe games."""
