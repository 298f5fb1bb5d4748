"""The filter of a plant with up to 3 states: a value function on a grid."""
