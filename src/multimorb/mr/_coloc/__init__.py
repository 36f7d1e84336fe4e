"""Bayesian colocalisation: whether two traits share a causal variant at a locus."""
