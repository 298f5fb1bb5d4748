"""The filter of a linear plant: an invariant polytope, and a projection at each step.

The certificate is a robust control invariant set, `certified_set`: from any state in it, the
machine can keep the plant in it for ever. Each step projects the proposed input onto those that do
so. The time of a step grows with the number of faces.

**Parts.** The plant is first split into parts that share no state, face or machine input. States
that affect no face, such as an odometer, are left out.

**The set.** If a part's largest invariant set has at most 500 faces, that set is used, to within 1%
of how far the inputs move the plant in a step. An open side of the safe set may gain a top speed to
keep the faces few. Most parts of more than 3 states need more faces. They get the set that the best
linear feedback found by a search can hold. That feedback may cancel the human's input one step
after it occurs, so the set is shrunk by one step of that input. Under a very lopsided bound, such
as −1,000 to 1, the set may cover only the region about the origin.

**State limits** count as walls, so a plant that has to rest against one gets another method.

**Between samples.** For a continuous plant, each face is checked at a few times within the step. It
is moved inward by a bound on how far the path can bulge between those times, which is about 0.4% of
the safe set's size. If the acceleration grows with a state that the safe set leaves open, that
state gets a distant wall.

**States that the machine cannot steer.** A state may be a constant, such as a goal or a bias. The
set then covers those of its values against which the machine can hold the plant. A state may also
drift, as a lead car's speed does. If the machine cannot keep up with that for ever, the filter
assumes that the state stays within its `state_limits`, or within the plant's `state_range` widened
by a quarter on each side. Beyond that range the status is `OUTSIDE`, and a plant with no range is
refused. Such a filter also accepts `certificate.approaches`, the states that are a few steps from
the invariant set.

A gain's error is taken to be that of a full input at every step, which is why a long delay costs
much room on a large plant.
"""
