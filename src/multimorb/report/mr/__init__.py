"""Reports of the `mr` analyses."""
