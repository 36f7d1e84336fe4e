"""LD score regression: heritability and genetic correlation from summary statistics."""
