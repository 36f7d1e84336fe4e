"""Linkage disequilibrium (LD) from a reference panel.

There are two representations. `haplotypes` holds bit planes and computes r for selected pairs among
the samples called at both variants, which suits clumping, pruning and proxy search. `dense` holds
mean-imputed unit vectors, whose matrix product is a positive semi-definite LD matrix, which suits
LD scores, gene tests and PRS-CS.
"""
