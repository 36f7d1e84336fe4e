"""`mr followup`: cluster-specific effects on further traits, and differences between estimates."""
