"""Random plants, an adversary that searches, and a judge that shares no code with the filters."""
