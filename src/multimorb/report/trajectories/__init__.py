"""Reports of the `trajectories` analyses."""
