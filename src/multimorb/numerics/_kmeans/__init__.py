"""Weighted k-means by Hartigan's method."""
