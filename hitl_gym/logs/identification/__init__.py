"""A plant from logs."""
