"""Feature sets, one module each, and `extract`, which computes any of them in parallel and through the cache."""

from sertools.features.extraction import extract
from sertools.features.feature_set import FEATURE_SET_NAMES, FeatureSet, get_feature_set

__all__ = ["FEATURE_SET_NAMES", "FeatureSet", "extract", "get_feature_set"]
