"""A filter that is learned from episodes, for a simulator with no equations.

Two small networks make up the critic. One predicts the next observation from a command, and the
chance of a violation on the way. The other gives the cost to go from there, in which a violation
counts 1 and each change of a command has a small price. That price keeps the filter from hovering
where the person means to land. The same network predicts the return, in which a `success` counts
too. A change that loses return must gain that much more safety, but no change is made for return.

At each step the filter tries seven values of each input in turn, or every discrete action. It
changes the command only if that lowers the cost by more than a threshold, which is up to twice as
high for a large change as for a small one. The safest action is the one with the least cost.
`OUTSIDE` means that the critic expects a violation whatever is done, and a discrete action that
does not exist is `INVALID`.
"""
