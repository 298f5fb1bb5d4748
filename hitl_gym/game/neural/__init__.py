"""The critic for many states: policy iteration on a small network."""
