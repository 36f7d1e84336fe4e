"""Mixture models for clustering variants: MR-Clust, NAvMix and a Gaussian mixture."""
