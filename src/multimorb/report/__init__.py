"""HTML reports and figures of results.

`builder` is the entry point. This module imports nothing, so that the terminal can use `tables`
without loading matplotlib or any analysis.
"""
