"""Whether a plant explains some logs, and if not, why.

The plant's one-step error is measured on up to 4,096 steps, as a share of each state's change in a
step. Logs are refused on these grounds, and the message names the likely cause:

- Rows are further apart than `max_gap`, as when milliseconds are read as seconds.
- A value leaps by 50 times its usual change with no cause or effect in the plant, and is back
  within 20 rows or is a trial's first or last. A sensor has dropped out.
- In a lone step, a state misses by half its spread and by 8 times the plant's usual error. That may
  be a reset with no new `trial`, a value that wraps, or a state limit.
- The error is above 5%, and moving columns up or down cuts it fourfold. The plant may need a
  `delay`.
- The error is above 25%, and a factor, a sign, a swap or another time scale cuts it fourfold.
- The error is above 50% and follows from the state and inputs, or the motion is unrelated to the
  plant's.
- A quarter of the human's inputs are far outside their limits, which suggests other units.

Noise is no ground, however large. Nor is a hard stop: a speed may leap if the positions change
their pace with it. Where no position is logged, a state that dies away by itself may drop to rest,
or follow an abrupt input. A state that the plant holds constant is not judged, and neither is what
an unlogged disturbance can account for. Logs of only a few rows for each column are accepted
unjudged.
"""
