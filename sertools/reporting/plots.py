"""Plots that several notebooks share. Each draws a table on an Axes, and computes nothing."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from numpy.typing import ArrayLike

from sertools.audio import SAMPLE_RATE
from sertools.utils.text_format import get_display_width, truncate_label

# Okabe and Ito's palette, which is safe for colour-blind readers.
_EMOTION_COLOURS = {"angry": "#D55E00", "happy": "#E69F00", "sad": "#0072B2", "neutral": "#8C8C8C"}
_OTHER_COLOURS = ["#009E73", "#CC79A7", "#56B4E9", "#000000", "#F0E442"]
_MAX_VECTOR_SHAPES = 3000  # a collection of more, such as a spectrogram, is rasterised inside its SVG
STYLE: dict[Any, Any] = {
    "figure.figsize": (6.5, 3.6),
    "figure.dpi": 110,
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "axes.titlesize": 11.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(
        color=["#332288", "#44AA99", "#AA4499", "#88CCEE", "#117733", "#CC6677", "#999933", "#000000"]
    ),
    "legend.frameon": False,
    "text.parse_math": False,
}


def get_emotion_colours(emotions: Iterable[str]) -> dict[str, str]:
    """Map each emotion to its colour. Those of the study's four emotions are fixed."""
    other_emotions = sorted(set(emotions) - set(_EMOTION_COLOURS))
    return _EMOTION_COLOURS | dict(zip(other_emotions, cycle(_OTHER_COLOURS)))


def render_svg(figure: Figure) -> bytes:
    """Render a figure as SVG whose text stays text, so that the viewer draws it in any font that has the glyphs."""
    for shapes in figure.findobj(Collection):
        points = shapes.get_coordinates() if isinstance(shapes, QuadMesh) else shapes.get_offsets()
        if np.size(points) // 2 > _MAX_VECTOR_SHAPES:
            shapes.set_rasterized(True)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sertools"}), _ignore_missing_glyphs():
        figure.savefig(buffer, format="svg", bbox_inches="tight", dpi=150, metadata={"Date": None})
    return buffer.getvalue()


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """Silence the warning about glyphs that matplotlib's font lacks, where text is only measured and not drawn."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def has_missing_glyphs(figure: Figure) -> bool:
    """Whether a figure has characters that matplotlib's font lacks, as in Japanese, Korean or Bengali."""
    for ax in figure.axes:
        ax.get_xticklabels(), ax.get_yticklabels()  # updates the text of the ticks
    return any(
        not get_font(findfont(text.get_fontproperties())).get_char_index(ord(character))
        for text in figure.findobj(Text)
        for character in text.get_text()
        if not character.isascii()
    )


def has_axis_labels(figure: Figure) -> bool:
    """Whether every axis with numeric ticks has a label: its own, a shared axis's, or the figure's."""
    for ax in figure.axes:
        for name, shared_axes, figure_label in (
            ("xaxis", ax.get_shared_x_axes(), figure.get_supxlabel()),
            ("yaxis", ax.get_shared_y_axes(), figure.get_supylabel()),
        ):
            axis = getattr(ax, name)
            tick_text = "".join(tick.get_text() for tick in axis.get_ticklabels())
            is_numeric = ax.axison and axis.get_visible() and tick_text and not any(map(str.isalpha, tick_text))
            labels = [getattr(sibling, name).get_label_text() for sibling in shared_axes.get_siblings(ax)]
            if is_numeric and not figure_label and not any(labels):
                return False
    return True


@_ignore_missing_glyphs()
def plot_matrix(
    table: pd.DataFrame, ax: Axes, *, title: str = "", mask: ArrayLike | None = None, **options: Any
) -> None:
    """Draw a table as an annotated seaborn heatmap, with long labels shortened.

    Parameters
    ----------
    table : DataFrame
        Numbers; by default, percentages. A missing value leaves its cell blank.
    ax : Axes
    title : str
    mask : array of bool, shaped like `table`, optional
        More cells to leave blank.
    **options
        Passed to `seaborn.heatmap`, such as `annot`, `fmt`, `cmap`, `vmin` and `vmax`.
    """
    row_labels, column_labels = _format_tick_labels(table.index, 40), _format_tick_labels(table.columns, 26)
    defaults = {"annot": True, "fmt": ".0f", "cmap": "Purples", "vmin": 0, "vmax": 100, "cbar": False}
    sns.heatmap(
        table.astype(float),
        mask=None if mask is None else np.asarray(mask),
        xticklabels=column_labels,
        yticklabels=row_labels,
        annot_kws={"in_layout": False},
        ax=ax,
        **defaults | options,
    )
    ax.set_title(title)
    ax.tick_params(length=0)
    ax.tick_params(axis="y", labelrotation=0)


def _format_tick_labels(labels: pd.Index, width: int) -> list[str]:
    return [truncate_label("-".join(map(str, label)) if isinstance(label, tuple) else label, width) for label in labels]


def plot_estimates(table: pd.DataFrame, ax: Axes, *, label: str = "UAR (%)", mark: float | None = None) -> None:
    """Draw a table of scores as dots, with a line through each for its interval.

    Parameters
    ----------
    table : DataFrame
        Numbers or `Estimate` objects. Each row gets a band of the plot, and each column a colour and a marker.
    ax : Axes
    label : str
        The horizontal axis's label, with its unit.
    mark : float, optional
        The position of a dotted reference line, such as chance.
    """
    offsets = np.linspace(-0.4, 0.4, table.shape[1] + 2)[1:-1]
    for (name, column), offset, marker in zip(table.items(), offsets, cycle("osD^vP*X")):
        value, low, high = ([getattr(cell, field, cell) for cell in column] for field in ("value", "low", "high"))
        positions = np.arange(len(table)) + offset
        (dots,) = ax.plot(value, positions, marker, markersize=5.5, label=truncate_label(name, 50))
        ax.hlines(positions, low, high, color=dots.get_color())
    for row in range(0, len(table), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f4f6", zorder=0)
    ax.set_yticks(range(len(table)), [truncate_label(name, 60) for name in table.index])
    ax.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    if mark is not None:
        ax.axvline(mark, color="grey", linestyle=":")
    if table.shape[1] > 1:  # below the axis label, so that the legend takes none of the figure's width
        label_width = max(get_display_width(truncate_label(name, 50)) for name in table.columns)
        column_count = max(1, 50 // (label_width + 6))
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.4, ncols=column_count)


def plot_waveform(signal: np.ndarray, ax: Axes) -> None:
    """Draw the envelope of 16 kHz samples, in about 2,000 blocks."""
    block_length = max(1, len(signal) // 2000)
    blocks = signal[: len(signal) // block_length * block_length].reshape(-1, block_length)
    times = np.arange(len(blocks)) * block_length / SAMPLE_RATE
    ax.fill_between(times, blocks.min(axis=1), blocks.max(axis=1), color="#444", linewidth=0.3)
    ax.set(xlabel="time (s)", ylabel="amplitude", xlim=(0, len(signal) / SAMPLE_RATE))
