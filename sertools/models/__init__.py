"""scikit-learn estimators, which operate on arrays and are independent of files and corpora."""
