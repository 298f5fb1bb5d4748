"""The critic for up to three states: policy iteration on a grid.

Policy iteration runs from coarse to fine, to second order, on 1,025, 257² or 41³ nodes. The grid
holds only the value's ratio to a quadratic, so it is exact where the value is quadratic.

In continuous time the input is −½R⁻¹gᵀ∇V, within the limits. Where holding that for `dt` would
overshoot, or come within 2% of a bound, it is the best input for one held step. `critic.inputs(x)`
is the plain law, and is quicker. At a state that cannot be kept safe, the value is 1,000 times the
quadratic or more, and the policy brakes early just inside the edge of such states.

Along a state with no bound, the grid reaches 30 typical sizes, or as far as full inputs move the
plant in 20 s (8 s with three states) if that is more. The size comes from the limits, the bounds
and the dynamics, and is 1 in a game with no limit or bound. The option `scale` sets it.

To check the value, the policy is run from 256 starts. They keep 2% from each bound, and within a
third of the grid's reach. `residual` is the relative gap between value and cost that nine in ten of
those paths stay within, leaving out starts that cannot be saved. The fit has converged if that is
at most 10%. Otherwise the nodes on each axis are doubled once, unless `nodes` was given. The
checked region is the cells that the last refinement changed by under 5%, and near which no path
missed.
"""
