"""`trajectories relevance`: posterior probabilities of being in the targets' Markov boundary."""
