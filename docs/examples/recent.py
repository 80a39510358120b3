"""A sampler that favours recent steps."""

from lab.agent import Sampler


class Recent(Sampler):
    def __init__(self, storage, power=2.0):
        super().__init__(storage)
        self.power = power

    def choose(self, fractions):
        storage = self.storage
        ages = (fractions**self.power * len(storage)).astype(int)
        return (storage.ring.added - 1 - ages) % storage.capacity
