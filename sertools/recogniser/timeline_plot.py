"""Plot a conversation over time, with a lane for each speaker. Notebook 12 demonstrates it."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sertools.recogniser.turns import group_tiers
from sertools.reporting import plots
from sertools.utils.text_format import truncate_label

_LANE_HEIGHT = 0.84  # Lanes are 1 apart, so this leaves a gap.
_MAX_LABEL_WIDTH = 22


def make_timeline_figure(table: pd.DataFrame, signal: np.ndarray | None = None) -> Figure:
    """Make a figure of `plot_timeline`, above the waveform of the recording's 16 kHz `signal` if it is given."""
    lanes_height = max(1.8, 0.7 * len(group_tiers(table)))  # in inches
    heights = [lanes_height] if signal is None else [lanes_height, 1]
    figure = Figure(figsize=(7.5, sum(heights) + 0.6))
    axes = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False).ravel()
    plot_timeline(table, axes[0])
    if signal is None:
        axes[0].set(xlabel="time (s)", xlim=(0, None))
    else:
        plots.plot_waveform(signal, axes[1])
    return figure


def format_svg(table: pd.DataFrame, signal: np.ndarray | None = None) -> str:
    """Render `make_timeline_figure` as SVG, in the style of the notebooks."""
    with matplotlib.rc_context(plots.STYLE):
        return plots.render_svg(make_timeline_figure(table, signal)).decode()


def plot_timeline(table: pd.DataFrame, ax: Axes) -> None:
    """Draw each row's probabilities, stacked, over its span and in its speaker's lane, with any `arousal` as a line.

    Parameters
    ----------
    table : DataFrame
        One recording's rows from `Recogniser.predict`. With no `speaker` or `channel`, there is one lane.
    ax : Axes

    Examples
    --------
    >>> table = pd.DataFrame({"speaker": ["Ann", "Bo"], "start": [0, 1], "end": [2, 3], "emotion": "sad", "sad": 1.0})
    >>> plot_timeline(table, ax := Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['Ann', 'Bo']
    """
    lanes = group_tiers(table)
    labels = list(dict.fromkeys(label for turns in lanes.values() for label in turns[0].probabilities))
    palette, height = plots.get_emotion_colours(labels), _LANE_HEIGHT if len(lanes) > 1 else 1
    baselines = np.arange(len(lanes))[::-1]  # the first speaker is at the top
    for baseline, turns in zip(baselines, lanes.values(), strict=True):
        starts, widths = [turn.start for turn in turns], [turn.end - turn.start for turn in turns]
        bottoms = np.full(len(turns), float(baseline))
        for label in labels:
            heights = height * np.array([turn.probabilities[label] for turn in turns])
            ax.bar(starts, heights, widths, bottoms, align="edge", color=palette[label])
            bottoms = bottoms + heights
        if "arousal" in table:
            levels = baseline + height * np.array([turn.arousal for turn in turns])
            ax.hlines(levels, starts, np.add(starts, widths), color="black")
        ax.axhspan(baseline, baseline + height, color="#f3f4f6", zorder=0)
    if any(turns[0].participant for turns in lanes.values()):
        ax.set_yticks(baselines + height / 2, [truncate_label(name, _MAX_LABEL_WIDTH) for name in lanes])
        ax.tick_params(axis="y", length=0)
    ax.set(ylabel="probability", ylim=(0, max(1, len(lanes)) - 1 + height))
    handles = [Patch(color=palette[label], label=truncate_label(label, _MAX_LABEL_WIDTH)) for label in labels]
    arousal_handles = [Line2D([], [], color="black", label="arousal")] if "arousal" in table else []
    ax.legend(handles=[*handles[::-1], *arousal_handles], loc="upper left", bbox_to_anchor=(1, 1))
