"""The critic for many states: policy iteration on a small network.

The value is a sum of squares, V(x) = ‖Lφ(x) + N(φ(x)) − N(0)‖², so it is zero at the origin and
nowhere negative. φ holds the state and a logarithmic nearness to each face of the safe set. Each
round has three parts:

1. The policy holds the input that minimises dt·uᵀRu + V(x⁺) within the limits.
2. It is simulated from 320 starts, for two time constants of the slowest mode, in at most 120
   steps. TD(λ) gives the cost to go and its gradient along every path. Slopes are finite
   differences, so the plant need not be written in torch.
3. Adam fits V and ∇V to those, by relative error.

Where the plant's own steps are too short for part 2, they lengthen along the path, up to a quarter
of the fastest mode's time constant. They never do on a `LinearPlant`. If the slowest mode is far
slower than a path, add `rounds`. The linearisation at the origin must be stabilisable.

The fitted policy is then run from 320 fresh starts, and the fall of V along each path is compared
with its cost. The fit has converged if they agree within 2% on every path that goes at most halfway
to each face, and within 10% on 95% of all paths. A path that leaves the safe set only has to lose
90% of its value, since some starts cannot be saved. `residual` is the worst gap of the first kind,
or a fifth of that 95th percentile if it is more. The checked region is inside `region`, 2% clear of
each face, and below the least value of any start that missed by 2.5%.

The value is that of inputs held for `dt`. Where the plant is fast for its step, that is above the
value of continuous time.
"""
