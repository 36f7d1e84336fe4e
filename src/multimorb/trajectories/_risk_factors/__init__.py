"""`trajectories risk-factors`: regression of membership log odds, with multiple imputation."""
