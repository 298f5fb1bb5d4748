"""The Gaussian mixture human."""
