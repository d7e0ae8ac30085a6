import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from sertools.reporting import plots

FIFTY_LABELS = """
import io, numpy, pandas, psutil
from matplotlib.figure import Figure
from sertools.reporting import plots
figure = Figure((33, 27), layout="constrained")
plots.plot_matrix(pandas.DataFrame(100 * numpy.eye(50)), figure.subplots())
figure.savefig(io.BytesIO())
print(psutil.Process().memory_info().rss)
"""


def test_plot_matrix_annotates_unmasked_cells_with_contrast():
    table, ax = pd.DataFrame([[0, 100], [np.nan, 7]], ["a", "b"], ["c", "d"]), Figure().subplots()
    plots.plot_matrix(table, ax, mask=table == 7)
    annotations = [(text.get_position(), text.get_text(), text.get_color()) for text in ax.texts]
    assert annotations == [((0.5, 0.5), "0", ".15"), ((1.5, 0.5), "100", "w")]


@pytest.mark.filterwarnings("error")
def test_plot_matrix_truncates_long_labels():
    labels, figure = ["very " * 60 + end for end in ("sad", "glad")], Figure((8.5, 3.8), layout="constrained")
    plots.plot_matrix(pd.DataFrame(1, labels, labels), ax := figure.subplots())
    figure.draw_without_rendering()
    assert min(ax.get_position().size) > 0.4
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 2


def test_plot_matrix_of_fifty_labels_uses_under_one_gigabyte():
    assert int(subprocess.run([sys.executable, "-c", FIFTY_LABELS], capture_output=True, check=True).stdout) < 1e9


@pytest.mark.filterwarnings("error")
def test_render_svg_keeps_missing_glyphs_as_text():
    figure = Figure()
    figure.subplots().bar(["怒り", "দুঃখ"], [1, 2])
    assert plots.has_missing_glyphs(figure)
    assert ">怒り</text>" in plots.render_svg(figure).decode()


def test_render_svg_rasterises_large_mesh():
    figure = Figure()
    figure.subplots().pcolormesh(np.arange(40_000).reshape(200, 200))
    assert len(plots.render_svg(figure)) < 200_000


def test_has_axis_labels_requires_label_on_each_numeric_axis():
    figure = Figure()
    top, bottom = figure.subplots(2, sharex=True)
    top.plot([1, 2])
    bottom.barh(["angry", "sad"], [1, 2])
    bottom.set(xlabel="time (s)")
    assert not plots.has_axis_labels(figure)
    top.set(ylabel="frequency (Hz)")
    assert plots.has_axis_labels(figure)
