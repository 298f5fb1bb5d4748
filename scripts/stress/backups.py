"""A backup for each case, as a user would design it, with no knowledge of the filter."""

import numpy as np
from scipy.linalg import expm, solve_discrete_are

import hitl_gym as hg
from stress.families import Case


def backup_for(case: Case) -> hg.Backup:
    """An LQR gain by Bryson's rule or, on half of the passive chains, damping alone.

    The terminal set is a box about the origin, mostly wide enough for where a steady human leaves
    the plant. The horizon is a few time constants.
    """
    rng, n, machine = np.random.default_rng([case.seed, 1]), case.n, case.gains[1]
    widths, strength = case.box.half_widths, case.limits[1].half_widths
    rates = np.pad(np.hstack([case.A, machine]), ((0, machine.shape[1]), (0, 0)))
    A, B = np.split(expm(case.dt * rates)[:n], [n], axis=1)
    Q, R = np.diag(widths**-2.0), np.diag(strength**-2.0) / rng.uniform(1.0, 8.0)
    P = solve_discrete_are(A, B, Q, R)
    gain = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    if case.kind == "resonant" and n % 2 == 0 and case.A[0, 1] == 1 and rng.random() < 0.5:
        gain = machine.T * np.sqrt(-case.A[1, 0]) * rng.uniform(0.3, 1.5)
    decay = -np.log(np.abs(np.linalg.eigvals(A - B @ gain)).max()) / case.dt
    calm = rng.uniform(0.05, 0.25) * widths
    if rng.random() < 0.8:
        others = np.hstack([case.gains[0], case.gains[2]])
        most = np.concatenate([np.maximum(-box.low, box.high) for box in case.limits[::2]])
        offsets = np.abs(np.linalg.solve(case.A - machine @ gain, others)) @ most
        calm = np.clip(1.15 * offsets, calm, 0.6 * widths)
    horizon = np.clip(3 / max(decay, 1e-9), 1.0, min(6.0, 150 * case.dt))
    return hg.Backup(gain=gain, terminal_set=hg.Box(-calm, calm), horizon=horizon)
