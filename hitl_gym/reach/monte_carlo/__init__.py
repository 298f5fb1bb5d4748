"""The monitor's risk under a model of the human, from sampled futures.

In general a step of the monitor costs `samples` × `horizon` steps of the vector engine. Three cases
cost less:

- On a linear plant, with a human who goes by time alone, futures are sampled once for each time and
  reused by superposition.
- On a linear plant from which every path within the input limits stays, or every one leaves, the
  risk is exactly 0 or 1.
- If the first eighth of the futures, and at least 16, all stay or all leave by a wide margin, the
  others are skipped. For staying, that margin is about three standard deviations, and nearly as far
  as any future has strayed in the episode. A sudden move that no future has yet shown is still
  counted without bias, but from the smaller group, so it shows as a rare spike in the risk.

A continuous plant's exits between samples count exactly in sampled futures, and at four or more
points of each step in the linear cases.
"""
