"""Seed streams keyed by names, so that no draw depends on the replication count, order, batch or worker."""

import hashlib
import json
import random
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence


class Seed(ISpawnableSeedSequence):
    """A BLAKE2b digest used as a bit generator's state. It is five times faster to create than a `SeedSequence`."""

    def __init__(self, key: bytes) -> None:
        self.digest, self.child_count = hashlib.blake2b(key).digest(), 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        byte_count = n_words * np.dtype(dtype).itemsize
        state = self.digest if byte_count <= 32 else hashlib.shake_128(self.digest).digest(byte_count)
        return np.frombuffer(state, dtype, n_words)

    def spawn(self, n_children: int) -> list[Any]:
        first_index = self.child_count
        self.child_count += n_children
        return [Seed(b"%s child %d" % (self.digest, index)) for index in range(first_index, self.child_count)]

    def create_generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self))  # type: ignore[arg-type]

    def to_integer(self) -> int:
        """Return 31 bits of the digest that the generator does not use, for code that takes an integer seed."""
        return int.from_bytes(self.digest[-4:], "little") >> 1

    def seed_global_generators(self) -> None:
        """Seed `numpy.random` and `random`, for laws and estimators that draw from the global generators."""
        seed = self.to_integer()
        np.random.seed(seed)
        random.seed(seed)


class SeedStream:
    """One `Seed` per replication index, derived from a 128-bit hash of `names`."""

    def __init__(self, *names: Any) -> None:
        self.key = hashlib.blake2b(json.dumps(names).encode(), digest_size=16).digest()

    def __getitem__(self, replication: int) -> Seed:
        return Seed(b"%s%d" % (self.key, replication))
