"""The filter that keeps the plant able to come to rest, wherever it is.

Building looks for the states at which the plant can rest. It tries constant inputs, inverted
dynamics and optimal gains as backup controllers, and keeps the one that stops the plant soonest. A
command passes if one step with it, followed by the backup, stays safe until the plant is at rest.
Starts meet the same test. A correction is a projection, which its own rollout then checks.

A rollout leaves four things out. Building measures each over thousands of states, and adds a factor
of safety:

- For the path between samples, it allows the margin's steepest slope times the distance moved.
- For the motion after the last step, it allows the furthest that the plant went from that speed.
- For disturbances, a person whose input is added unseen and the integration's error, it keeps a
  tube about the rollout, in which a feedback holds the plant.
- For a moving obstacle, it takes the worst place that the obstacle can reach.

A plant's delay, sensor error and gain error widen that tube. A rollout starts from the state that
is predicted for the moment when its command acts, and is charged for that prediction's own error,
which is small at rest. A plant that stops by itself gets no feedback, which a sensor could mislead.
Where the feedback loses the plant from fast recoveries, the filter keeps it slower than those.

Building ends by running hostile episodes through the finished filter. All of this is numerical
evidence, and a feature of the dynamics or the margin that none of those states meets can escape it.

The filter remembers the last rollout that passed, and follows it whenever no new one passes. From a
state that is `OUTSIDE`, a command that makes nothing worse still passes, so that the robot can be
driven out.

A plant that cannot rest, such as an aeroplane, is refused. So is one that can be pushed along while
it rests, such as a chair to which a person's input is added unseen. A steering angle that follows
its command needs no bounds. If the command is its rate, give it `state_limits`.
"""
