"""Genotype quality control."""
