"""Every agent, filter, human and seed of a comparison, run and kept."""
