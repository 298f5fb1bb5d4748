"""A filter's stated risk against the risk that is counted."""
