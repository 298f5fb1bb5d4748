"""The monitor's risk under a model of the human, from sampled futures."""
