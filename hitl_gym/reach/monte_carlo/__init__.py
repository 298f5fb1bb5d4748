"""The monitor's risk under a model of the human, from sampled futures.

A step of the monitor costs at most about `samples` × `horizon` steps of the vector engine:

- About eight futures come first, and linearise each margin in the human's normal draws. If the copy
  stays by about five standard deviations, or leaves by three, no more are run. For a human who
  makes rare, large moves (slips, held inputs, a mixture's wide component), it must do so by more
  than such a move.
- Otherwise a quarter, a half or all of `samples` futures follow, as their errors so far call for.
  Their draws are stratified along the way out of the safe set. If the risk is small they are also
  shifted to the edge, or given a rare distraction, and weighted. The count is unbiased however
  wrong the linearisation is.
- A script that draws from its `rng`, or a user's own `Human` that draws, may do anything, so all
  of its futures are run. For a human with no normal draws an eighth come first, and the rest follow
  unless those stay or leave by about three standard deviations.
- On a linear plant from which every path within the input limits stays, or every one leaves, the
  risk is exactly 0 or 1.
- On a linear plant, with a human who goes by time alone, plain futures are sampled once for each
  time and reused by superposition, unless the monitor is given `rare=True`.

A continuous plant's exits between samples count exactly in sampled futures, and at four or more
points of each step in the linear cases.
"""
