"""`trajectories assign`, and the result that it shares with `trajectories run`."""
