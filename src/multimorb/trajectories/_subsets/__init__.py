"""Recovery of cluster memberships from fewer diseases or less follow-up."""
