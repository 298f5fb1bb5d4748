"""The calibrated predictor."""
