"""Collection, evaluation and the continual driver. Knows `Agent` and `Env`, never a concrete one."""
