"""Reports of the `genetics` analyses."""
