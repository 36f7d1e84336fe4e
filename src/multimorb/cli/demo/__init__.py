"""The `demo` command and its simulated inputs."""
