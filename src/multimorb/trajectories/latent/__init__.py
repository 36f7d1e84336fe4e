"""The latent class model of ages at onset: its likelihood, fitting and class probabilities."""
