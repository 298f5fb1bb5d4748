"""Whether a continuous plant left the safe set between its samples."""
