"""Limits of size. Anything past one is refused before work starts."""

MAX_STATES = 64
MAX_INPUTS = 16
MAX_OUTPUTS = 12
MAX_ROWS = 50_000_000
MAX_HORIZON = 1_000
MAX_COMPONENTS = 64
MAX_ENVIRONMENTS = 1_048_576
MAX_GRID_POINTS = 4_000_000
MAX_SUBSTEPS = 1_000
MAX_PATHS = 100_000
MAX_PATH_NUMBERS = 100_000_000  # samples × horizon × states of one set of sampled futures
MAX_EPISODES = 10_000_000
MAX_EPISODE_STEPS = 1_000_000
MAX_STACK = 100_000  # samples in the history stack of the paper's critic
MAX_LEVEL = 50
MAX_FRAMES = 1_024  # of one call to render, at 1 MB each
MAX_CORNERS = 256  # of the box of human inputs and disturbances that a nonlinear filter tries
MAX_RISKY_INPUTS = 6
MAX_AXES = 4  # of a person at the controls: two sticks
MAX_GRID_STATES = 3  # of a filter's grid
MAX_FACES = 1_000  # of a safe set or terminal set that a filter is given
MAX_CERTIFIED_FACES = 50_000  # of the polytope that a linear filter reads at each step
