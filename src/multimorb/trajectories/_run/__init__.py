"""`trajectories run`: fit a model of either method to one cohort, and assign its people."""
