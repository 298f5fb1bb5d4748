"""The filter of a linear plant: an invariant polytope, and a projection at each step."""
