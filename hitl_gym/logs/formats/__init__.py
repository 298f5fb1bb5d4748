"""From files and data frames to tables of numbers."""
