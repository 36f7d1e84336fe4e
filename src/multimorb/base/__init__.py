"""Infrastructure for every layer: errors, validation, JIT compilation, executors and results."""
