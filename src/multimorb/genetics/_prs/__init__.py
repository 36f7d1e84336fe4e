"""Polygenic scores: estimation of weights by PRS-CS, and scoring of genotypes."""
