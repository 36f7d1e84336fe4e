"""PWC-MR: PheWAS-based clustering of MR instruments (Darrous et al. 2023)."""
