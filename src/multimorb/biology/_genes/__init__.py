"""Gene-based association tests from summary statistics and an LD reference panel."""
