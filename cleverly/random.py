"""Independent random streams derived from one `random_state`. The global generator is never used."""

from enum import IntEnum

import numpy as np

from cleverly.validation import check_integer


class RandomStream(IntEnum):
    """One stream for each use of randomness, so that changing one use leaves the others' draws unchanged."""

    FOLDS = 0
    LEARNERS = 1
    MULTIPLIERS = 2
    BOOTSTRAP = 3
    INNER_FOLDS = 10
    REPEATS = 11
    REFUTATION = 12

    def make_generator(self, seed: int, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self.value, *key)))

    def draw_seeds(self, seed: int, count: int) -> list[int]:
        """Draw seeds for `count` further fits. A larger `count` leaves the first seeds unchanged."""
        return self.make_generator(seed).integers(2**63, size=count).tolist()


def resolve_seed(random_state: int | None) -> int:
    """Return the seed of one fit: `random_state`, or fresh entropy if it is None."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    check_integer("random_state", random_state, 0)
    return int(random_state)
