"""scikit-learn feature selectors, which operate on arrays and are independent of files and corpora."""
