"""Readers of gene locations, gene lists, gene sets, networks, eQTLs and chromatin interactions."""
