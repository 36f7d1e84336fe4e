"""Mapping of variants to genes."""
