"""Whether a plant left the safe set between its samples.

A linear path is followed exactly, to a millionth of how far it bulges in the step. A nonlinear
substep that turns near a face is integrated again in 32 parts. Near an obstacle, a step is checked
at 16 points or more, and at up to 65,536 where a margin comes near 0. An obstacle of a `LevelSet`
can be missed only if its own margin gives no sign of it at those first points.
"""
