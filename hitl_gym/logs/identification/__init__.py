"""A plant from logs.

A quarter of the logs is held out: whole groups if there are at least four, else whole trials, else
stretches of the one trial. The result is linear unless nonlinear equations cut some state's
held-out error by a tenth, and it is then fitted to all the logs. Dead times of up to 200 rows are
searched, and at most four fifths of a trial. All commands share one delay.

**Linear plants** are fitted by instrumental variables: the error of a step must be unrelated to
what was logged before it. A gain within 3 standard errors of 0, or a state's gain on itself within
3 of 1, is set to exactly that. If the instruments show that no such plant made the logs, as when a
speed is missing, least squares is used where it predicts twice as well. Of a state that often
repeats its last value and then leaps, only the fresh values count. Logs about an operating point
need x⁺ = … + c. Where c is 4 standard errors from zero, it becomes the gain of a disturbance
`constant_term`, whose limits hold it at 1. Logs and environments fill that in, and `plant.step`
takes it like any disturbance.

**Nonlinear plants** are sums of terms. A term is a product of states and inputs, and of their sin,
cos, tan, abs, sqrt and tanh. Angles enter only by their sines and cosines. Sparse regression on
smoothed rates makes a short list of terms. The gains then minimise the prediction errors of an
extended Kalman filter, and a term stays if it is 4 standard errors from 0 and explains 0.5% of what
is left. Where an angle changes what the inputs do, the terms of a linkage are tried as a whole. The
equations are in continuous time, unless whole steps describe the logs better. They need about 30
rows for each state and input.

**Bounds from the logs** are widened for trials that were not logged, by an exponential tail through
the groups' own extremes. With 24 groups of normal or exponential values, a new group passes such a
bound in under 0.7% of draws, against 4% for the plain range.

**`state_error`** is 5 standard deviations of the sensors' noise. A linear plant gets it if the
noise is over half of some state's residual variance. **`gain_error`** is the largest difference of
a trial's own gains from the plant's, widened. It is 0 unless such gains explain half of some
state's error over 8 steps. The residual leaves out what these two cover.

**A linear plant's residual** is added to the next state. Its bound is the larger of the first two
parts below, plus half of the smaller, plus the third.

1. The largest residual in the logs, widened.
2. The gains' error: 4 standard errors of a step, at the worst corner of the inputs' limits and of
   the states. States count over 3 times their logged range, or further if full inputs take them
   there in 10 steps.
3. For a dead time that is no whole number of rows, the share of a full swing of the inputs that
   comes a row early or late.

**A nonlinear plant's residual** lies within ±1, and is multiplied by a bound on the state's rate,
such as `0.1 |v| + 0.2 |throttle|`. A vehicle's x and y have their bounds forwards and sideways. A
bound covers the logs' motion, without the sensors' noise, and 4 standard errors of each gain. It
shrinks with the motion if the slowest tenth of the logs shows that the residuals do, so that a
robot at rest stays at rest. Otherwise it has a constant part. Where a state stops more abruptly
than it starts, its bound is wider toward 0, and the bound the other way takes at most half of the
state's own damping.
"""
