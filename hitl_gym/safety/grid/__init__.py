"""The filter of a plant with up to 3 states: a value function on a grid.

The grid has 161 nodes a side for 2 states, and up to 51 for 3. Starts and actions meet the same
test: whatever the human and the disturbances do, the step must stay safe and end in the stored set.
A step that passes by less than the integration's error is tried again with finer substeps. The
search for a correction ends within 0.4% of the input's limit from the edge of the safe inputs, or
after 10 trials along a line.

If some input passes from every state of the set, the plant stays safe for ever. That premise is
checked numerically. Building searches each cell on the set's edge for its worst state, and shrinks
the set until no search finds a failure. The integration's error is taken to be twice the largest in
8,192 evenly spread steps, and `certificate.margin` covers it. A feature of the dynamics that is
much narrower than a cell can escape these checks.

The grid is sized by the plant's own motion, so a loose or infinite bound costs little resolution.
Where the largest grid ends inside the safe set, its side becomes a wall, such as a top speed.
`certificate.problem.walls` shows the walls, and a start beyond one is `OUTSIDE`. The axis of an
angle wraps round. A state that nobody steers needs `state_limits` if it can do harm.

If the plant is not affine in its inputs, or the safe set is not convex, the worst input may lie
between its limits. The filter then tries up to 33 values of each input that it does not see, and
keeps a margin for what it measures between them. That needs a continuous margin, such as a signed
distance. Give several margins in like units, and give a set that lies far from 0 a `bounding_box`.

Building takes under 1 s for 2 states and 1 to 4 s for 3, or up to 40 s with dry friction.
"""
