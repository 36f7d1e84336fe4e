"""Network propagation by a random walk with restart, and detection of modules."""
