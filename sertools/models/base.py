"""The base class of the classifiers: input validation, imputation, and labels from scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier that defines `predict_proba` or `scores`, and inherits `predict`."""

    _dtype: Any = float
    _allow_nan = False

    def predict(self, X: ArrayLike, **options: Any) -> np.ndarray:
        """Predict the class with the highest score for each clip.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        **options
            Passed to `predict_proba`, or to `compute_scores` if the classifier has no probabilities.

        Returns
        -------
        ndarray, shape (clips,)
        """
        compute_scores = getattr(self, "predict_proba", None) or self.compute_scores
        class_ids = compute_scores(X, **options).argmax(axis=1)
        return self.classes_[class_ids]

    def _validate_training_data(
        self, X: ArrayLike, y: ArrayLike, *, min_samples: int = 1, min_classes: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`, and return the validated `X` and each label's index in `classes_`."""
        values, labels = validate_data(self, X, y, ensure_min_samples=min_samples, **self._get_validation_options())
        check_classification_targets(labels)
        self.classes_, class_ids = np.unique(labels, return_inverse=True)
        if len(self.classes_) < min_classes:
            raise ValueError(f"y has only one class, {labels[0]}, and {type(self).__name__} needs {min_classes}")
        return values, class_ids

    def _validate_test_data(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **self._get_validation_options())

    def _get_validation_options(self) -> dict[str, Any]:
        return {"dtype": self._dtype, "ensure_all_finite": "allow-nan" if self._allow_nan else True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allow_nan
        return tags


class ImputingClassifier(Classifier):
    """A classifier that replaces NaN with the column's training median, or with 0 if the column was all NaN."""

    _allow_nan = True

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike, **limits: int) -> tuple[np.ndarray, np.ndarray]:
        values, class_ids = super()._validate_training_data(X, y, **limits)
        self.medians_ = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(0)
        return np.where(np.isnan(values), self.medians_, values), class_ids

    def _validate_test_data(self, X: ArrayLike) -> np.ndarray:
        values = super()._validate_test_data(X)
        return np.where(np.isnan(values), self.medians_, values)
