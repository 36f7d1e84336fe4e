"""`mr estimate`: two-sample MR of one exposure on each outcome."""
