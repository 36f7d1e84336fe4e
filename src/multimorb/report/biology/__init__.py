"""Reports of the `biology` analyses."""
