import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.plants.batch import Batch


def test_memory_that_is_too_much_for_all_copies_together_is_refused():
    batch = Batch(hg.LinearPlant(np.eye(2), [0, 1]), 1_000_000)
    assert batch.memory((3, 2)).shape == (3, 2, 1_000_000)
    with pytest.raises(ValueError, match="pass the limit of 1,000,000,000 numbers"):
        batch.memory((1_000, 16))
