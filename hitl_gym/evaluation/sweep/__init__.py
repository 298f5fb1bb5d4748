"""Every agent, filter, human and seed of a comparison, run and kept.

A cell is one agent, filter, human and seed. Each has its own seeds and its own copy of the agent,
so the table does not depend on where it ran, unless an agent draws from a global generator. Cells
run in processes through joblib. By default none is started for a sweep that trains on no episodes
and has under about 8 s of work. An agent that cannot be pickled runs in the calling process. Start
a Dask cluster's workers with `--nthreads 1`. They need a shared disk only to resume training.

A folder keeps finished cells in `cells/`, trained agents in `agents/`, and checkpoints with
TensorBoard's logs in `training/`. Each file is named by a digest of all that went into it: the
scenario, agent, filter, human and sizes, with the code of your own functions and the globals that
they read. hitl-gym counts by its source, and other packages by their version. So after an upgrade a
sweep runs afresh, although its earlier agents still load. A file that your agent opens while it
acts is not part of the digest.

A cell that raises, or that kills its worker, is listed in `results.failures` and tried again on the
next call. Its row uses the other seeds. Python gives a warning, and the command exits with status
3.
"""
