"""Numba kernels for best-first Gini trees on binned columns, and for AdaBoost.M2 over those trees."""

import numba
import numpy as np

# The kernels use explicit loops, which Numba compiles and runs faster than slices and array expressions.
_compile_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


def bin_columns(X: np.ndarray, bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Discretise each column at its quantiles, or between all its values if it has at most `bin_count` of them.

    Parameters
    ----------
    X : ndarray, shape (clips, columns)
    bin_count : int
        At most 256.

    Returns
    -------
    bin_ids : ndarray of uint8, shape (clips, columns)
    bin_edges : ndarray, shape (columns, bin_count)
        Each bin's upper edge.
    """
    bin_ids = np.empty(X.shape, np.uint8)
    bin_edges = np.full((X.shape[1], bin_count), np.inf)
    _fill_bins(X, np.ascontiguousarray(np.sort(X.T)), bin_ids, bin_edges)
    return bin_ids, bin_edges


@_compile_kernel
def _fill_bins(X: np.ndarray, sorted_columns: np.ndarray, bin_ids: np.ndarray, bin_edges: np.ndarray) -> None:
    clip_count, bin_count = len(X), bin_edges.shape[1]
    for column, values in enumerate(sorted_columns):
        boundaries = [index for index in range(clip_count - 1) if values[index + 1] > values[index]]
        edge_count, quantile = 0, 1
        for index in boundaries:
            # A quantile's edge is the first boundary between distinct values that reaches it, or else the last one.
            is_edge = len(boundaries) < bin_count
            while quantile < bin_count and (quantile * clip_count < (index + 2) * bin_count or index == boundaries[-1]):
                is_edge, quantile = True, quantile + 1
            if is_edge:
                bin_edges[column, edge_count] = (values[index] + values[index + 1]) / 2
                edge_count += 1
        for clip in range(clip_count):
            bin_id = 0
            for edge in range(bin_count):  # a branchless count is faster than a binary search
                bin_id += bin_edges[column, edge] < X[clip, column]
            bin_ids[clip, column] = bin_id


@_compile_kernel
def _fill_histogram(
    bin_ids: np.ndarray, y: np.ndarray, weights: np.ndarray, leaf_ids: np.ndarray, leaf: int, histogram: np.ndarray
) -> None:
    """Set `histogram[class, bin, column]` to the total weight of the matching clips in `leaf`."""
    histogram.fill(0)
    for clip in range(len(y)):
        if leaf_ids[clip] == leaf:
            label, weight = numba.uint64(y[clip]), weights[clip]  # an unsigned index needs no wraparound check
            for column in range(numba.uint64(len(bin_ids[clip]))):
                histogram[label, bin_ids[clip, column], column] += weight


@_compile_kernel
def _find_best_split(histogram: np.ndarray, class_weights: np.ndarray) -> tuple[float, int, int]:
    """Return the largest decrease in weighted Gini impurity, with its column and bin."""
    class_count, bin_count, column_count = histogram.shape
    left_class_weights, left_weights = np.zeros((class_count, column_count)), np.zeros(column_count)
    left_squares, right_squares = np.zeros(column_count), np.zeros(column_count)
    best_scores, best_bins = np.zeros(column_count), np.zeros(column_count, np.int64)
    total_weight = class_weights.sum()
    tolerance = 1e-10 * total_weight
    for bin_id in range(bin_count - 1):
        for label in range(class_count):
            class_weight = class_weights[label]
            for column in range(column_count):  # the innermost loop is contiguous, so it vectorises
                left = left_class_weights[label, column] + histogram[label, bin_id, column]
                left_class_weights[label, column] = left
                left_weights[column] += left
                left_squares[column] += left * left
                right_squares[column] += (class_weight - left) * (class_weight - left)
        for column in range(column_count):
            left, right = left_weights[column], total_weight - left_weights[column]
            score = (left_squares[column] * right + right_squares[column] * left) / (left * right)
            is_better = (left > tolerance) & (right > tolerance) & (score > best_scores[column] + tolerance)
            best_bins[column] = bin_id if is_better else best_bins[column]
            best_scores[column] = score if is_better else best_scores[column]
            left_weights[column] = left_squares[column] = right_squares[column] = 0
    best_column = int(best_scores.argmax())
    gain = best_scores[best_column] - (class_weights * class_weights).sum() / total_weight
    return (gain if gain > tolerance else 0.0), best_column, best_bins[best_column]


@_compile_kernel
def _normalize_weights(weights: np.ndarray) -> None:
    """Scale `weights` in place to sum to 1, unless they are all 0."""
    total = max(weights.sum(), 1e-300)
    for index in range(len(weights)):
        weights[index] /= total


@_compile_kernel
def grow_tree(
    bin_ids: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    histograms: np.ndarray,
    splits: np.ndarray,
    leaf_values: np.ndarray,
) -> np.ndarray:
    """Grow one tree, always splitting the leaf with the largest gain.

    Parameters
    ----------
    bin_ids : ndarray, shape (clips, columns)
        From `bin_columns`.
    y, weights : ndarray, shape (clips,)
        Each clip's class index and sample weight.
    histograms : ndarray, shape (leaves, classes, bins, columns)
        A scratch buffer.
    splits : ndarray, shape (leaves − 1, 3)
        Output. Row `s` is (leaf, column, bin): that leaf's clips above the bin move to leaf `s + 1`.
    leaf_values : ndarray, shape (leaves, classes)
        Output, initially zero. Each class's fraction of each leaf's weight.

    Returns
    -------
    ndarray of int, shape (clips,)
        Each clip's leaf.
    """
    leaf_count = len(leaf_values)
    leaf_ids, gains = np.zeros(len(y), np.int64), np.zeros(leaf_count)
    best_columns, best_bins = np.zeros(leaf_count, np.int64), np.zeros(leaf_count, np.int64)
    slots = np.arange(leaf_count)  # each leaf's index in `histograms`
    for clip in range(len(y)):
        leaf_values[0, y[clip]] += weights[clip]
    _fill_histogram(bin_ids, y, weights, leaf_ids, slots[0], histograms[0])  # a literal 0 would compile it again
    gains[0], best_columns[0], best_bins[0] = _find_best_split(histograms[0], leaf_values[0])
    for right in range(1, leaf_count):
        left = int(gains.argmax())  # the left child reuses its parent's index
        if gains[left] <= 0:
            break
        column, bin_id = best_columns[left], best_bins[left]
        splits[right - 1, 0], splits[right - 1, 1], splits[right - 1, 2] = left, column, bin_id
        leaf_values[left].fill(0)
        size_difference = 0  # the right child's clip count minus the left child's
        for clip in range(len(y)):
            if leaf_ids[clip] == left:
                is_right = bin_ids[clip, column] > bin_id
                leaf_ids[clip] = right if is_right else left
                leaf_values[leaf_ids[clip], y[clip]] += weights[clip]
                size_difference += 1 if is_right else -1
        if right < leaf_count - 1:
            # Histogram subtraction: count the smaller child, and subtract it from the parent to get the larger.
            _fill_histogram(bin_ids, y, weights, leaf_ids, right if size_difference < 0 else left, histograms[right])
            parent, smaller_child = histograms[slots[left]].ravel(), histograms[right].ravel()
            for index in range(len(parent)):
                parent[index] -= smaller_child[index]
            if size_difference >= 0:
                slots[left], slots[right] = right, slots[left]
            for leaf in (left, right):
                histogram = histograms[slots[leaf]]
                gains[leaf], best_columns[leaf], best_bins[leaf] = _find_best_split(histogram, leaf_values[leaf])
    for class_weights in leaf_values:
        _normalize_weights(class_weights)
    return leaf_ids


@_compile_kernel
def boost_trees(
    bin_ids: np.ndarray, y: np.ndarray, class_count: int, bin_count: int, tree_count: int, leaf_count: int
) -> tuple[np.ndarray, ...]:
    """Run AdaBoost.M2. Notebook 05 has the equations, and the same loop in NumPy.

    Parameters
    ----------
    bin_ids, y : ndarray
        As for `grow_tree`.
    class_count, bin_count, tree_count, leaf_count : int
        `bin_count` is per column, and `leaf_count` is per tree.

    Returns
    -------
    splits, leaf_values : ndarray
        The outputs of `grow_tree`, stacked along a first axis of length `tree_count`.
    tree_weights : ndarray, shape (tree_count,)
        ln(1/β).
    """
    splits, leaf_values = np.full((tree_count, leaf_count - 1, 3), -1), np.zeros((tree_count, leaf_count, class_count))
    tree_weights, clip_weights = np.zeros(tree_count), np.empty(len(y))
    histograms = np.empty((leaf_count, class_count, bin_count, bin_ids.shape[1]))
    margins = np.empty((leaf_count, class_count, class_count))
    mislabel_weights = np.ones((len(y), class_count))  # one for each pair of a clip and an incorrect label
    for clip in range(len(y)):
        mislabel_weights[clip, y[clip]] = 0
    for tree in range(tree_count):
        _normalize_weights(mislabel_weights.ravel())
        for clip in range(len(y)):
            clip_weights[clip] = 0
            for label in range(class_count):
                clip_weights[clip] += mislabel_weights[clip, label]
        leaf_ids = grow_tree(bin_ids, y, clip_weights, histograms, splits[tree], leaf_values[tree])
        for leaf, true_label, label in np.ndindex(margins.shape):
            margins[leaf, true_label, label] = leaf_values[tree, leaf, true_label] - leaf_values[tree, leaf, label]
        pseudo_loss = 0.0
        for clip in range(len(y)):
            for label in range(class_count):
                pseudo_loss += mislabel_weights[clip, label] * (1 - margins[leaf_ids[clip], y[clip], label]) / 2
        if pseudo_loss >= 0.5:
            break
        beta = max(pseudo_loss, 1e-10) / (1 - pseudo_loss)
        tree_weights[tree] = -np.log(beta)
        if pseudo_loss < 1e-10:
            break
        update_factors = beta ** ((1 + margins) / 2)
        for clip in range(len(y)):
            for label in range(class_count):
                mislabel_weights[clip, label] *= update_factors[leaf_ids[clip], y[clip], label]
    return splits, leaf_values, tree_weights


@_compile_kernel
def sum_votes(
    X: np.ndarray, bin_edges: np.ndarray, splits: np.ndarray, leaf_values: np.ndarray, tree_weights: np.ndarray
) -> np.ndarray:
    """Sum each clip's leaf values over the trees, weighted by `tree_weights`.

    Parameters
    ----------
    X : ndarray, shape (clips, columns)
    bin_edges : ndarray
        From `bin_columns`.
    splits, leaf_values, tree_weights : ndarray
        From `boost_trees`.

    Returns
    -------
    ndarray, shape (clips, classes)
    """
    votes = np.zeros((len(X), leaf_values.shape[2]))
    for clip in range(len(X)):
        for tree in range(len(tree_weights)):
            leaf = 0
            for split in range(splits.shape[1]):
                column, bin_id = splits[tree, split, 1], splits[tree, split, 2]
                if splits[tree, split, 0] == leaf and X[clip, column] > bin_edges[column, bin_id]:
                    leaf = split + 1
            for label in range(votes.shape[1]):
                votes[clip, label] += tree_weights[tree] * leaf_values[tree, leaf, label]
    return votes
