"""Readers of polygenic score weights."""
