"""The 88 features of eGeMAPS (Eyben et al. 2016), computed by openSMILE, which is installed separately."""

import numpy as np

from sertools.audio import SAMPLE_RATE, validate_signal
from sertools.errors import import_optional
from sertools.features.feature_set import FeatureSet

opensmile = import_optional("opensmile", extra="egemaps", needed_for="eGeMAPS")
_EXTRACTOR = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02)


def compute_egemaps(signal: np.ndarray) -> np.ndarray:
    """Compute one clip's features.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray, shape (88,)
        In the order of `FEATURES.columns`, which are openSMILE's names.
    """
    # openSMILE converts to int16, in which a sample beyond full scale would overflow.
    return _EXTRACTOR(validate_signal(signal).clip(-1, 1 - 2**-15), SAMPLE_RATE).ravel()


SETTINGS = {"set": "eGeMAPSv02", "opensmile": opensmile.__version__}
FEATURES = FeatureSet("egemaps", _EXTRACTOR.feature_names, compute_egemaps, SETTINGS, code="revision 1", threads=True)
