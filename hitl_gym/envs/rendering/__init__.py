"""Pictures of a running simulation."""
