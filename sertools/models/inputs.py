"""Preprocessing pipelines, and the baseline classifier."""

from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

SVM_MAX_SAMPLES = 5000  # an SVM's training time is at least quadratic in the number of clips


def standardised(*steps: BaseEstimator) -> Pipeline:
    """Make a pipeline that imputes missing values with medians and standardises the features before `steps`.

    Parameters
    ----------
    *steps : estimators
        Any selectors, usually followed by a classifier.

    Returns
    -------
    Pipeline
        Its medians, means and scales are fitted on the training clips only.
    """
    return make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler(), *steps)


def make_baseline_svm() -> Pipeline:
    """Make the standard baseline: a class-balanced RBF SVM with C = 1, on standardised features."""
    return standardised(SVC(class_weight="balanced"))
