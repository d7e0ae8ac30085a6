"""The classifiers and regressors that `evaluate` and `compare` accept by name. templates/methods.txt describes each."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from sertools.errors import SertoolsError
from sertools.evaluation import check_model_kind
from sertools.models.inputs import SVM_MAX_SAMPLES, standardised
from sertools.models.regression import TunedRegressor
from sertools.models.tuning import Tuned


@dataclass(frozen=True)
class ClassifierSpec:
    """How to build a classifier or a regressor.

    Attributes
    ----------
    import_path : str
        The estimator's class. It is imported on use, because JAX and Numba take seconds to load.
    parameters : dict
        The arguments of its constructor.
    search : (str, tuple), optional
        A parameter and the values to try on inner folds. A tie goes to the earlier value.
    max_samples : int, optional
        A larger training set is sampled down to this size.
    """

    import_path: str
    parameters: dict[str, Any] = field(default_factory=dict)
    search: tuple[str, tuple[float, ...]] | None = None
    max_samples: int | None = None


CLASSIFIERS = {
    "svm": ClassifierSpec("sklearn.svm:SVC", {"class_weight": "balanced"}, ("C", (1, 0.3, 3, 10)), SVM_MAX_SAMPLES),
    "logistic": ClassifierSpec(
        "sklearn.linear_model:LogisticRegression",
        {"class_weight": "balanced", "max_iter": 1000},
        ("alpha", (10, 1000, 100, 1)),
    ),
    "knn": ClassifierSpec(
        "sklearn.neighbors:KNeighborsClassifier", {"weights": "distance"}, ("n_neighbors", (11, 5, 21, 1))
    ),
    "ann": ClassifierSpec("sertools.models.ann:ANN", {"repeats": 5}),
    "adaboost": ClassifierSpec("sertools.models.adaboost:AdaBoostM2", search=("leaves", (5, 2))),
    "vote": ClassifierSpec("sertools.evaluate.vote_shares:VoteWithShares", max_samples=SVM_MAX_SAMPLES),
    "head": ClassifierSpec("sertools.models.head:Head"),
}
REGRESSORS = {
    "head": ClassifierSpec(
        "sklearn.kernel_ridge:KernelRidge", {"kernel": "rbf"}, ("alpha", (0.3, 1, 0.1, 0.03)), SVM_MAX_SAMPLES
    ),
    "svm": ClassifierSpec("sklearn.svm:SVR", {}, ("C", (1, 0.3, 3, 10)), SVM_MAX_SAMPLES),
    "ridge": ClassifierSpec("sklearn.linear_model:Ridge", {}, ("alpha", (100, 10000, 1000, 10, 1))),
    "knn": ClassifierSpec(
        "sklearn.neighbors:KNeighborsRegressor", {"weights": "distance"}, ("n_neighbors", (11, 5, 21, 1))
    ),
}


def build_pipeline(
    classifier: str | BaseEstimator, *, target: str | None = None, seed: int = 0
) -> tuple[Pipeline, int | None]:
    """Prepend imputation and standardisation to a classifier or a regressor, and seed it.

    Parameters
    ----------
    classifier : str or estimator
        A name in `CLASSIFIERS`, or any scikit-learn classifier. Nothing is prepended to a `Pipeline`.
    target : str, optional
        With it, `classifier` is a name in `REGRESSORS`, or any scikit-learn regressor.
    seed : int
        Replaces each `random_state` of a named model, and each that is None in any other.

    Returns
    -------
    pipeline : Pipeline
    max_samples : int or None
        The maximum size of its training set.
    """
    kind, specs, tuner = ("regressor", REGRESSORS, TunedRegressor) if target else ("classifier", CLASSIFIERS, Tuned)
    if isinstance(classifier, str):
        if classifier not in specs:
            raise SertoolsError(f"{classifier}: no such {kind}. There are {', '.join(specs)}.")
        spec = specs[classifier]
        estimator = resolve_name(spec.import_path)(**spec.parameters)
        pipeline = standardised(tuner(estimator, *spec.search) if spec.search else estimator)
        max_samples = spec.max_samples
    elif isinstance(classifier, type) or not all(hasattr(classifier, name) for name in ("fit", "get_params")):
        example = "SVR()" if target else "SVC()"
        raise SertoolsError(f"{classifier!r} is not a {kind}, expected a name or an instance such as {example}")
    else:
        pipeline, max_samples = (
            clone(classifier if isinstance(classifier, Pipeline) else standardised(classifier)),
            None,
        )
    check_model_kind(pipeline, target)
    seeds = {
        name: seed
        for name, value in pipeline.get_params().items()
        if name.endswith("__random_state") and (value is None or isinstance(classifier, str))
    }
    return pipeline.set_params(**seeds), max_samples
