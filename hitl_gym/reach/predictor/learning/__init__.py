"""Fitting a predictor to logs."""
