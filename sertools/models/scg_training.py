"""Scaled conjugate gradient for many small networks, batched in JAX. See notebook 04.

In `einsum` subscripts, r indexes networks (repeats), d input features, h hidden units, k classes and n clips.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_SLOT_COUNT = 3  # networks that train concurrently; when one stops, the next one takes its slot
_MAX_UNBLOCKED_CLIPS = 2048  # more clips than this are processed in blocks, which fit the CPU cache
# Compiling for a new shape takes as long as hundreds of small fits, so sizes are padded to multiples of these.
_CLIP_MULTIPLE, _FEATURE_MULTIPLE, _CLASS_MULTIPLE = 384, 128, 4
_PADDING_LOGIT = -1e4  # gives a padding class a probability and a gradient of exactly 0
_INITIAL_DAMPING = 5e-7


class TrainingResult(NamedTuple):
    """Trained networks. The losses have shape (networks, epochs + 1), and are NaN after a network stops."""

    weights: list[np.ndarray]
    best_epochs: np.ndarray
    training_loss: np.ndarray
    validation_loss: np.ndarray


class _Blocks(NamedTuple):
    """The data, as (blocks, rows, clips). The sample weights have one row a network, which sums to 1."""

    inputs: Any
    targets: Any
    training_weights: Any
    validation_weights: Any


class _OptimizerState(NamedTuple):
    """The state of scaled conjugate gradient, with one row a slot."""

    weights: Any
    loss: Any
    validation_loss: Any
    residual: Any  # Møller's r, the negative gradient
    direction: Any  # Møller's p
    damping: Any  # Møller's λ, which shortens the step where the quadratic approximation is poor
    preactivations: Any  # (blocks, slots, hidden, clips)


class _Checkpoint(NamedTuple):
    """Each network's weights with the lowest validation loss so far."""

    weights: Any
    validation_loss: Any
    epoch: Any


def _dot_rows(first: Any, second: Any) -> Any:
    """Compute the dot product of each pair of rows, as a column."""
    return (first * second).sum(axis=1, keepdims=True)


def _flatten_weights(weights: list[Any]) -> Any:
    """Concatenate each network's weights into one row."""
    return jnp.concatenate([array.reshape(len(array), -1) for array in weights], axis=1)


def _unflatten_weights(flat_weights: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    """Invert `_flatten_weights`. `shapes` are those of one network."""
    arrays = jnp.split(flat_weights, np.cumsum([np.prod(shape) for shape in shapes])[:-1], axis=1)
    return [array.reshape(-1, *shape) for array, shape in zip(arrays, shapes, strict=True)]


class _LineObjective:
    """Each network's loss along its search direction.

    The pre-activations are linear in the step size, so one matrix product serves every point on the line.
    """

    def __init__(
        self, shapes: list[tuple[int, ...]], blocks: _Blocks, class_count: int, use_squared_error: bool
    ) -> None:
        self.shapes, self.blocks, self.use_squared_error = shapes, blocks, use_squared_error
        self.logit_mask = jnp.where(jnp.arange(blocks.targets.shape[1]) < class_count, 0, _PADDING_LOGIT)[:, None]

    def compute_slope(self, state: _OptimizerState, step_size: Any) -> tuple[Any, Any]:
        """Return the loss's rate of decrease at `step_size`, and the pre-activations' derivative along the line."""
        _, *model_weights = _unflatten_weights(state.weights + step_size * state.direction, self.shapes)
        kernel_direction, *model_direction = _unflatten_weights(state.direction, self.shapes)

        def accumulate_block(slope: Any, operands: Any) -> Any:
            block, preactivations = operands
            tangent = jnp.einsum("rhd,dn->rhn", kernel_direction, block.inputs)
            point = model_weights, preactivations + step_size[..., None] * tangent
            _, derivatives = jax.jvp(partial(self._compute_losses, block.targets), point, (model_direction, tangent))
            return slope - _dot_rows(derivatives, block.training_weights), tangent

        return jax.lax.scan(accumulate_block, jnp.zeros_like(step_size), (self.blocks, state.preactivations))

    def evaluate_step(self, state: _OptimizerState, tangents: Any, step_size: Any) -> tuple[Any, Any, Any]:
        """Return the training loss, the validation loss and the negative gradient at `step_size`."""
        weights = _unflatten_weights(state.weights + step_size * state.direction, self.shapes)

        def accumulate_block(totals: Any, operands: Any) -> Any:
            block, preactivations, tangent = operands
            point = weights[1:], preactivations + step_size[..., None] * tangent
            losses, backpropagate = jax.vjp(partial(self._compute_losses, block.targets), *point)
            model_residuals, preactivation_residual = backpropagate(-block.training_weights)
            kernel_residual = jnp.einsum("rhn,dn->rhd", preactivation_residual, block.inputs)
            squared_errors = (1 - jnp.exp(-losses)) ** 2  # exp(−loss) is the true class's probability
            validation_losses = jnp.where(self.use_squared_error, squared_errors, losses)
            block_totals = (
                _dot_rows(losses, block.training_weights),
                _dot_rows(validation_losses, block.validation_weights),
                [kernel_residual, *model_residuals],
            )
            return jax.tree.map(jnp.add, totals, block_totals), None

        zeros = jax.tree.map(jnp.zeros_like, (step_size, step_size, weights))
        operands = self.blocks, state.preactivations, tangents
        (loss, validation_loss, residuals), _ = jax.lax.scan(accumulate_block, zeros, operands)
        return loss, validation_loss, _flatten_weights(residuals)

    def _compute_losses(self, targets: Any, model_weights: list[Any], preactivations: Any) -> Any:
        """Compute each network's cross-entropy on each clip. Clips are the last axis, so that it vectorises."""
        hidden_bias, output_kernel, output_bias = model_weights
        activations = jnp.tanh(preactivations + hidden_bias)
        logits = jnp.einsum("rkh,rhn->rkn", output_kernel, activations) + (output_bias + self.logit_mask)
        return -(jax.nn.log_softmax(logits, axis=1) * targets).sum(axis=1)


def _take_step(objective: _LineObjective, state: _OptimizerState, is_new: Any) -> _OptimizerState:
    """Run one epoch of scaled conjugate gradient. The steps are numbered as in Møller (1993).

    Where `is_new`, the weights are 0 and the direction is the initial weights, so a unit step initialises the slot.
    """
    squared_norm = _dot_rows(state.direction, state.direction) + 1e-20
    slope = _dot_rows(state.direction, state.residual)

    # 2. Estimate the curvature along the direction by a finite difference of the slope.
    sigma = 1e-2 / jnp.sqrt(squared_norm)  # Møller's σ is smaller than float32 can resolve
    slope_at_sigma, tangents = objective.compute_slope(state, sigma)
    curvature = (slope - slope_at_sigma) / sigma

    # 3 and 4. Add enough damping to make the curvature positive.
    damping = jnp.where(curvature + state.damping * squared_norm > 0, state.damping, -2 * curvature / squared_norm)
    curvature += damping * squared_norm

    # 5. Step to the minimum of the quadratic approximation.
    step_size = jnp.where(is_new, 1, slope / curvature)
    loss, validation_loss, residual = objective.evaluate_step(state, tangents, step_size)

    # 6 and 8. Adjust the damping by the ratio of the actual to the predicted decrease in loss.
    gain_ratio = 2 * curvature * (state.loss - loss) / slope**2
    damping = jnp.where(gain_ratio >= 0.75, damping / 4, damping)
    damping = jnp.where(gain_ratio < 0.25, damping + curvature * (1 - gain_ratio) / squared_norm, damping)

    # 7. Accept the step unless the loss increased, and compute the next conjugate direction.
    beta = jnp.where(is_new, 0, _dot_rows(residual, residual - state.residual) / slope)
    is_accepted = is_new | (gain_ratio >= 0)
    return _OptimizerState(
        weights=jnp.where(is_accepted, state.weights + step_size * state.direction, state.weights),
        loss=jnp.where(is_accepted, loss, state.loss),
        validation_loss=jnp.where(is_accepted, validation_loss, state.validation_loss),
        residual=jnp.where(is_accepted, residual, state.residual),
        direction=jnp.where(is_accepted, residual + beta * state.direction, state.direction),
        damping=jnp.where(is_new, _INITIAL_DAMPING, damping),
        preactivations=state.preactivations + jnp.where(is_accepted, step_size, 0)[..., None] * tangents,
    )


@partial(jax.jit, static_argnames=("slot_count", "max_epochs"))
def _run_training_loop(
    weights: Any,
    blocks: _Blocks,
    slot_count: int,
    max_epochs: int,
    class_count: int,
    patience: int,
    use_squared_error: bool,
) -> Any:
    """Return each network's best weights, their epoch, and its loss history."""
    shapes, initial_weights = [array.shape[1:] for array in weights], _flatten_weights(weights)
    network_count = len(initial_weights)

    def run_epoch(carry: Any) -> Any:
        network_ids, epochs, state, checkpoints, history = carry  # the first three have one row a slot
        slot_blocks = blocks._replace(
            training_weights=blocks.training_weights[:, network_ids],
            validation_weights=blocks.validation_weights[:, network_ids],
        )
        objective = _LineObjective(shapes, slot_blocks, class_count, use_squared_error)
        state = _take_step(objective, state, is_new=epochs == 0)
        losses = jnp.concatenate([state.loss, state.validation_loss], axis=1)
        history = history.at[network_ids, epochs[:, 0]].set(losses)

        previous = _Checkpoint(*(array[network_ids] for array in checkpoints))
        current = _Checkpoint(state.weights, state.validation_loss, epochs)
        best = jax.tree.map(partial(jnp.where, current.validation_loss < previous.validation_loss), current, previous)
        checkpoints = jax.tree.map(lambda array, rows: array.at[network_ids].set(rows), checkpoints, best)

        # A stopped network's slot is reset for the next one. Past the last network, JAX drops the out-of-range writes.
        has_stopped = (epochs - best.epoch >= patience) | (epochs == max_epochs)
        next_ids = network_ids.max() + jnp.cumsum(has_stopped[:, 0], dtype="int32")
        network_ids = jnp.where(has_stopped[:, 0], next_ids, network_ids)
        state = state._replace(
            weights=jnp.where(has_stopped, 0, state.weights),
            direction=jnp.where(has_stopped, initial_weights[network_ids], state.direction),
            preactivations=jnp.where(has_stopped[..., None], 0, state.preactivations),
        )
        return network_ids, jnp.where(has_stopped, 0, epochs + 1), state, checkpoints, history

    zero, direction = jnp.zeros((slot_count, 1)), initial_weights[:slot_count]
    origin = jnp.zeros_like(direction)
    preactivations = jnp.zeros((len(blocks.inputs), slot_count, shapes[0][0], blocks.inputs.shape[2]))
    state = _OptimizerState(origin, zero, zero, origin, direction, zero, preactivations)
    column_shape = network_count, 1
    checkpoints = _Checkpoint(initial_weights, jnp.full(column_shape, np.inf), jnp.zeros(column_shape, "int32"))
    history = jnp.full((network_count, max_epochs + 1, 2), np.nan)
    carry = jnp.arange(slot_count), zero.astype("int32"), state, checkpoints, history
    *_, checkpoints, history = jax.lax.while_loop(lambda carry: carry[0].min() < network_count, run_epoch, carry)
    return _unflatten_weights(checkpoints.weights, shapes), checkpoints.epoch[:, 0], history


def train_networks(
    weights: list[np.ndarray],
    X: np.ndarray,
    targets: np.ndarray,
    training_mask: np.ndarray,
    validation_mask: np.ndarray,
    *,
    max_epochs: int,
    patience: int,
    use_squared_error: bool = False,
) -> TrainingResult:
    """Minimise each network's cross-entropy by full-batch scaled conjugate gradient (Møller 1993).

    Parameters
    ----------
    weights : list of ndarray
        The initial weights, from `sertools.models.ann.initialize_weights`.
    X : ndarray, shape (clips, features)
    targets : ndarray, shape (clips, classes)
        The one-hot classes.
    training_mask, validation_mask : ndarray of bool, shape (networks, clips)
        Each network's clips for training and for early stopping.
    max_epochs : int
    patience : int
        A network stops after this many epochs without a new minimum of the validation loss.
    use_squared_error : bool
        Whether the validation loss is (1 − p)², where p is the true class's probability, instead of cross-entropy.

    Returns
    -------
    TrainingResult
        Each network's best weights, their epoch, and its losses from epoch 0.
    """
    # Zero padding changes no result.
    clip_padding, feature_padding = -len(X) % _CLIP_MULTIPLE, -X.shape[1] % _FEATURE_MULTIPLE
    network_count, class_count = len(training_mask), targets.shape[1]
    class_padding = -class_count % _CLASS_MULTIPLE
    block_count = 1 if len(X) + clip_padding <= _MAX_UNBLOCKED_CLIPS else math.ceil(len(X) / _CLIP_MULTIPLE)

    def split_into_blocks(array: np.ndarray, row_padding: int = 0) -> np.ndarray:
        padded = _pad_array(array, row_padding, clip_padding)
        return padded.reshape(len(padded), block_count, -1).swapaxes(0, 1)

    blocks = _Blocks(
        inputs=split_into_blocks(X.T, feature_padding),
        targets=split_into_blocks(targets.T, class_padding),
        training_weights=split_into_blocks(training_mask / training_mask.sum(axis=1, keepdims=True)),
        validation_weights=split_into_blocks(validation_mask / validation_mask.sum(axis=1, keepdims=True)),
    )
    paddings = (0, 0, feature_padding), (0, 0, 0), (0, class_padding, 0), (0, class_padding, 0)
    initial_weights = [_pad_array(array, *padding) for array, padding in zip(weights, paddings, strict=True)]
    # With few networks or small blocks, all networks train concurrently, which keeps the matrix products large.
    slot_count = network_count if network_count < 2 * _SLOT_COUNT or block_count > 1 else _SLOT_COUNT

    outputs = _run_training_loop(
        initial_weights, blocks, slot_count, max_epochs, class_count, patience, use_squared_error
    )
    padded_weights, best_epochs, history = jax.tree.map(np.array, outputs)
    best_weights = [array[*map(slice, initial.shape)] for array, initial in zip(padded_weights, weights, strict=True)]
    training_loss, validation_loss = history[:, : best_epochs.max() + patience + 1].transpose(2, 0, 1).copy()
    return TrainingResult(best_weights, best_epochs, training_loss, validation_loss)


def _pad_array(array: np.ndarray, *paddings: int) -> np.ndarray:
    """Convert `array` to float32, and append as many zeros to each axis as `paddings` gives."""
    return np.pad(array.astype(np.float32, order="C"), [(0, padding) for padding in paddings])
