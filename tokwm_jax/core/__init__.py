"""What the maths needs: types, RL maths, optimisers, replay, random streams, settings and devices."""
