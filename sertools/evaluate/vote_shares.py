"""The classifier `vote`. It has its own module so that only a run that uses it imports JAX."""

import numpy as np
from numpy.typing import ArrayLike

from sertools.models.voting import MEMBERS, Vote


class VoteWithShares(Vote):
    """The majority vote, with each class's share of the members' votes as its probability."""

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the vote shares, shape (clips, classes)."""
        labels = self.predict_all(X)
        return np.mean([labels[member][:, None] == self.classes_ for member in MEMBERS], axis=0)
