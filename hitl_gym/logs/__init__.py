"""Trials read from files and data frames.

**Time.** Dates and times of day become seconds into the trial. So do numbers that run on from trial
to trial, or that all start an hour or more from zero, as Unix time does. Whether the day or the
month comes first matters only across midnight, where the reading that leaps least is taken.

**Resampling.**

- Rows at the plant's rate, with jitter, go to their nearest steps as they are, unless the plant
  explains interpolated rows clearly better.
- Uneven rows are interpolated linearly, and `logs.interpolated` marks the new ones.
- If rows come faster than steps, the states are interpolated and each input is its mean over the
  step.
- After a pause longer than `max_gap`, the trial goes on as a new run. For logs with a row only when
  a key changes, `max_gap` is by default 20 times the usual pause.
- An input is held, and not interpolated, if it has at most 7 values, if it mostly repeats its last
  value, or if the plant explains the logs clearly better that way. The states in a gap then follow
  the plant. A key that changes within a step gets its value in the step's middle.
- Context is taken from the nearest row, since it may be an angle or a category.

**Topics.**

- A bag's time is when each message was received. `"t": ("header.stamp.sec",
  "header.stamp.nanosec")` takes the stamps of the topics that have them.
- States are interpolated, and angles go the short way round. Steps begin with the person's commands
  if those come at the plant's rate and the states come faster.
- Inputs are held until the next message, and a step gets the value in its middle. It gets the mean
  if messages come faster than steps, or if the plant explains that clearly better.
- The machine's inputs and the disturbances are zero before their first message, and where a steady
  stream of them breaks off.
- Rows before the first input are left out. So are those where a topic of states, or a steady stream
  of inputs, breaks off for longer than `max_gap`. An input that is sent only when it changes is
  held through any pause.

**Angles** are made continuous before anything is interpolated or fitted. That holds for the plant's
`angles` and for a quaternion's heading. A heading that hovers about 0 is put near 0 in every trial.
Another column counts as an angle if it has no limits in the plant, wraps at ±π or at 0 and 2π (or
the same in degrees), and otherwise moves smoothly. It is left alone if the plant explains it
clearly better as it was logged. A state that wraps at any other period, such as an encoder's count,
is refused.
"""
