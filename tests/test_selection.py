import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import RidgeClassifier

from sertools.selection.filters import FCBF, Consensus, Fisher, find_mdl_cuts
from sertools.selection.sequential import SequentialSelector
from sertools.selection.transfer import TransferSelector
from sertools.splits import inner_splits

X, Y = load_iris(return_X_y=True)


def test_filters_match_reference_values_on_iris():
    np.testing.assert_allclose(
        [find_mdl_cuts(column, Y) for column in X.T], [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]]
    )
    fcbf, fisher = FCBF().fit(X, Y), Fisher().fit(X, Y)
    assert fcbf.scores_ == pytest.approx([0.415556, 0.245274, 0.857187, 0.870521], abs=1e-6)
    assert fcbf.selected_.tolist() == [3, 2]
    assert fisher.scores_ == pytest.approx([1.6226, 0.6688, 16.0566, 13.0613], abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_fisher_ranks_separating_column_first_and_constant_columns_last():
    fisher = Fisher(7).fit(np.c_[X, np.full(150, 0.1), np.zeros(150), 0.1 * Y + 0.7], Y)
    assert fisher.selected_.tolist() == [6, 2, 3, 0, 1, 4, 5]
    assert fisher.scores_[4:6].tolist() == [0, 0]


def test_consensus_ranks_duplicate_column_after_fcbf_selection():
    X_with_duplicate = np.c_[X, X[:, 3]]
    assert set(Consensus(2).fit(X_with_duplicate, Y).selected_) == {2, 3}
    selector = Consensus(3).fit(X_with_duplicate, Y)
    assert (selector.fcbf_count_, selector.selected_[2]) == (2, 4)


@pytest.mark.parametrize(
    ("direction", "expected", "step_count"), [("backward", ["a", "c"], 3), ("forward", ["c", "a"], 3)]
)
def test_sequential_selector_moves_whole_groups_until_loss_stops_decreasing(direction, expected, step_count):
    costs = np.array([[-1, -1, 2, -5, 1]] * 4)
    selector = SequentialSelector(
        RidgeClassifier(),
        criterion=lambda model, X, y, groups: X[0].sum(),
        feature_groups=list("aabcd"),
        direction=direction,
    )
    selector.fit(costs, [0, 1, 0, 1])
    assert (selector.selected_, selector.loss_, selector.history_.step.max()) == (expected, -7, step_count)
    assert selector.get_support().tolist() == [True, True, False, True, False]


def test_forward_selection_matches_sklearn():
    reference = SequentialFeatureSelector(
        RidgeClassifier(), n_features_to_select=2, cv=inner_splits(Y, None, fold_count=4)
    )
    selector = SequentialSelector(RidgeClassifier(), direction="forward", max_steps=2)
    assert selector.fit(X, Y).get_support().tolist() == reference.fit(X, Y).get_support().tolist()


def test_transfer_selector_drops_feature_whose_sign_depends_on_corpus():
    rng = np.random.default_rng(0)
    corpus, label = np.repeat(range(4), 100), np.tile([-1, 1], 200)
    values = np.c_[3 * label * (-1) ** corpus, label / 2, 0 * label] + rng.normal(size=(400, 3))
    assert TransferSelector(1).fit(values, label, corpus, corpus).selected_.tolist() == [1]
