"""The search for heritable confounders among many traits (Darrous et al. 2023)."""
