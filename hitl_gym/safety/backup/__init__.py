"""The filter of a plant with a backup controller."""
