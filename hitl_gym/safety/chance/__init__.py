"""Filters that spend a budget of risk.

**The model** must be able to forecast its input, as a fitted human can. Each step allows for all
but a tail of the forecast, and takes that tail's mass from a budget of `risk / 2`. The other half
is kept for a model that is a little wrong. Disturbances are taken at their worst, and so is the
person on an episode's last step. `risk` changes nothing where the human acts first, or in a part of
the plant whose set already has room for one step of their input.

**A sequential test** watches for inputs that are wider than the forecast, biased or correlated. The
filter spends less as the evidence grows. At odds of 20 to 1 it allows for the worst case until the
episode ends. For the modelled person that happens in at most 5% of episodes.

**The account** bounds the violations of any person. Each copy earns `risk` for every episode in
which it takes a step, and is charged 1 for every episode with a violation. An episode that it
cannot pay for gets the worst-case filter from its start. What is not spent is kept, so a long good
run can be followed by several violations in a row. A violation that follows from an `OUTSIDE` start
is charged, but cannot be prevented.

No reset clears the account, so this is the one case in which a seed does not replay an episode.
`evaluate` runs many copies for a few episodes each, and so counts the risk of a new filter. `audit`
counts that of a long run.
"""
