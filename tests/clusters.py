"""Planted clusters of embedded texts."""

from dataclasses import dataclass

import numpy as np

from streamspec.solvers.directions import to_unit_length

SUBJECTS = [
    "rocket orbit launch shuttle moon",
    "goal team season coach match",
    "flour oven butter sugar dough",
    "piano violin chord melody tempo",
    "river lake valley forest meadow",
]


@dataclass
class PlantedClusters:
    """Vectors around k centres that share a direction, with a few of each subject's words."""

    k: int = 4
    d: int = 32
    noise: float = 0.1
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.centres = to_unit_length(self.rng.normal(size=(self.k, self.d)) + 0.5)

    def draw(self, n, weights=None):
        shares = np.array(weights or [1] * self.k, float)
        labels = self.rng.choice(self.k, n, p=shares / shares.sum())
        texts = [" ".join(self.rng.choice(SUBJECTS[label].split(), 4)) for label in labels]
        return texts, self.centres[labels] + self.rng.normal(0, self.noise, (n, self.d)), labels

    def ids(self, model):
        return model.predict_many([""] * self.k, embeddings=self.centres)

    def accuracy(self, model):
        texts, vectors, labels = self.draw(500)
        ids = self.ids(model)
        is_right = np.array(ids)[labels] == model.predict_many(texts, embeddings=vectors)
        return is_right.mean() * (len(set(ids)) == self.k)
