"""The 164 features of the thesis's chapter 2: 20 MFCC tracks and four F0 statistics. See notebook 09."""

from sertools.features.thesis import make_feature_set

FEATURES = make_feature_set("chapter2", coefficients=20, range_and_power=False)
