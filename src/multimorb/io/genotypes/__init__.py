"""Readers of PLINK 1, PLINK 2 and BGEN genotypes."""
