"""`trajectories profile`: each cluster's hazard ratios and cumulative incidence curves."""
