"""Two-sample MR estimators of the causal effect of one exposure on one outcome.

This package must import no numerical library, because the command line's help imports `registry`.
"""
