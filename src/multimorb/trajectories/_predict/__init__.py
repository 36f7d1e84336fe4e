"""Absolute risks of first diagnoses, and their held-out evaluation."""
