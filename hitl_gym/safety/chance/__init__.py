"""Filters that spend a budget of risk."""
