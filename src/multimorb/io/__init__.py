"""Readers and writers of all file formats. No other layer accesses input files."""
