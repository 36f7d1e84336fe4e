"""Fits across sites, which share only aggregate statistics."""
