"""Load or train a recogniser, and label recordings with it. Notebooks 11 and 12 demonstrate it."""

from sertools.recogniser.inference import Recogniser
from sertools.recogniser.training import train

__all__ = ["Recogniser", "train"]
