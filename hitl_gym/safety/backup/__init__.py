"""The filter of a plant with a backup controller.

An action passes if, after it, the plant's own `Backup` keeps the plant safe whatever the human
does. Under residual sharing and with no errors, a controller that brings the plant to rest is
tested by `hitl_gym.safety.stopping`. Otherwise `certificate.proved` says which test is used:

- If the plant is linear and has no delay or errors, and the backup is a gain that the human alone
  cannot saturate, the test is a proof. It follows a tube that holds every path, through saturation
  and between samples.
- Otherwise the recovery is simulated against a few humans. Building finds them with an optimiser,
  which searches the terminal set and the edge of the accepted states for a human who gets the plant
  out. Each one that it finds joins the test or widens `certificate.margin`, until it finds no more.
  The search is local, so this is numerical evidence. It takes about 3 s, 15 s on the multirotor
  with errors, and minutes on a plant of 6 states with dry friction.

**Delay and errors** are more inputs for the optimiser's human: where in its box the true state
starts, what the backup misreads at each step, and each gain. Inputs still pass after 4 lost
readings in a row. The horizon is lengthened by as much as a wrong gain can slow the backup. An
obstacle is kept twice the state's error away, since it could reach in between the box's corners.

A test can fail from a state that the backup still saves. An environment, and a `Shield` that has
been reset, remember that an earlier test passed. They then give the backup's input, and show
`CORRECTED`. A `Shield` of an ideal plant that has not been reset shows `OUTSIDE` there.

A backup that a human defeats is refused, with the state from which they do it. If the plant has a
delay or errors, the other methods are then tried. Steps are quickest with a short horizon and a
large terminal set.
"""
