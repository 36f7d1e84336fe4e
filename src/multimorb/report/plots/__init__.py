"""Plots that several reports share."""
