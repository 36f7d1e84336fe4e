"""MR-AHC: agglomerative hierarchical clustering of variants by their causal effects."""
