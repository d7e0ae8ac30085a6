"""The report of `evaluate`. This module draws its figures and fills in `templates/`, which holds its prose."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import matplotlib
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from sertools import __version__, audio, scoring
from sertools.corpora.predefined_splits import find_split_column, normalize_splits
from sertools.evaluate.classifiers import CLASSIFIERS, REGRESSORS
from sertools.evaluate.config import Config
from sertools.evaluate.experiments import ExperimentResult
from sertools.evaluate.grid_search import INNER_FOLD_COUNT
from sertools.evaluate.report_tables import MAX_ROWS
from sertools.evaluate.run_record import collect_versions
from sertools.evaluate.validation import count_speakers
from sertools.features.feature_table import features_of
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER
from sertools.reporting import exports, plots, render
from sertools.splits import format_protocol
from sertools.utils.text_format import format_list, truncate_label

_MAX_ERROR_ROWS = 1000
_PLAY_LINK = Markup('<a class="play" href="{url}" title="{file}" aria-label="Play {file}">▶</a>')


def render_report(
    config: Config, results: list[ExperimentResult], audit: pd.DataFrame, tables: dict[str, pd.DataFrame]
) -> dict[str, bytes]:
    """Render `index.html` and the files that it links to.

    Parameters
    ----------
    config : Config
    results : list of ExperimentResult
        One for the emotions, or one for each target.
    audit : DataFrame
        From `build_audited_dataset`.
    tables : dict
        From `compute_tables`.

    Returns
    -------
    dict
        The contents of each file, keyed by its path relative to the output directory.
    """
    parts = _ReportParts(config.output, digits=2 if config.target else 1)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "paragraph": _format_paragraph,
        "table": parts.add_table,
        "figure": parts.add_figure,
        "playlist": parts.add_playlist,
        "format_list": format_list,
        "format_protocol": format_protocol,
    }
    result, model_name = results[0], Path(config.model or "").name
    shared = {"config": config, "results": results, "result": result, "tables": tables, "model_name": model_name}
    methods = environment.get_template("methods.txt").render(shared | _collect_method_facts(result))
    methods = " ".join(methods.split())
    references = _select_references(methods)
    page = environment.get_template("report.html").render(
        shared,
        corpus_names=[Path(source).resolve().name for source in config.corpora],
        audit=audit,
        figures=_draw_figures(tables, results),
        methods=methods,
        references=references,
        versions=collect_versions(config),
        max_rows=MAX_ROWS,
    )
    return parts.files | {"references.bib": references.encode(), "index.html": page.encode(errors="replace")}


class _ReportParts:
    """Template filters that turn a caption into a table or a figure, and collect the exported `files`."""

    def __init__(self, output_directory: Path, digits: int) -> None:
        self.digits = digits
        self.output_directory = output_directory.expanduser().resolve()
        self.files: dict[str, bytes] = {}

    def add_table(
        self,
        caption: str,
        table: pd.DataFrame,
        name: str,
        digits: int | None = None,
        max_rows: int | None = None,
        svg: bytes | None = None,
        **scale: Any,
    ) -> Markup:
        """Format the first `max_rows` of `table`, with links to its CSV, its LaTeX and any `svg` drawing of it."""
        digits = self.digits if digits is None else digits
        caption, links = self._export_table(caption, table, name, digits, max_rows)
        if svg:
            links["svg"] = self._add_file(f"figures/{name}.svg", svg)
        return Markup(render.format_table(table.iloc[:max_rows], caption, links, digits, **scale))

    def add_figure(self, caption: str, svg: bytes, name: str, alt: str) -> Markup:
        """Format a figure, with links to its SVG and to its data, which is the table of the same `name`."""
        links = {"svg": self._add_file(f"figures/{name}.svg", svg), "csv": f"tables/{name}.csv"}
        return Markup(render.format_figure(svg, _to_plain_text(caption), alt, links))

    def add_playlist(self, caption: str, errors: pd.DataFrame, name: str, max_rows: int = _MAX_ERROR_ROWS) -> Markup:
        """Format a table whose `path`, `start` and `end` become a relative link to each row's recording."""
        table = errors.drop(columns=["path", "start", "end"]).dropna(axis="columns", how="all")
        caption, links = self._export_table(caption, table, name, 2, max_rows)
        play_links = []
        for file, path, start, end in errors[["file", "path", "start", "end"]][:max_rows].to_numpy():
            url = quote(Path(path).resolve().relative_to(self.output_directory, walk_up=True).as_posix())
            # The name of a span is also a media fragment, so the browser plays only the span.
            play_links.append(_PLAY_LINK.format(url=audio.format_span_name(url, start, end), file=file))
        table = table[:max_rows]
        table.insert(0, "play", play_links)
        styler = exports.style_table(table, 2).format(str, subset="play")
        return Markup(f'{render.format_caption(caption, links)}<div class="frame">{styler.to_html()}</div>')

    def _export_table(
        self, caption: str, table: pd.DataFrame, name: str, digits: int, max_rows: int | None
    ) -> tuple[str, dict[str, str]]:
        caption = _to_plain_text(caption)
        if max_rows and len(table) > max_rows:
            caption += f" These are the first {max_rows} of {len(table)} rows, and the CSV has them all."
        files = exports.export_table(table, caption, digits, max_rows=max_rows)
        return caption, {suffix: self._add_file(f"tables/{name}.{suffix}", data) for suffix, data in files.items()}

    def _add_file(self, relative_path: str, contents: bytes) -> str:
        self.files[relative_path] = contents
        return relative_path


def _to_plain_text(text: str) -> str:
    """Undo the escaping of a template block and collapse its whitespace, for functions that escape text themselves."""
    return escape(text).striptags()


def _format_paragraph(text: str, lead: str = "", kind: str = "prose") -> Markup:
    return Markup(render.format_paragraph(_to_plain_text(text), lead, kind))


def _draw_figures(tables: dict[str, pd.DataFrame], results: list[ExperimentResult]) -> dict[str, bytes]:
    """Draw the predictions and any grid's scores as SVG, without changing the caller's matplotlib settings."""
    with matplotlib.rc_context(plots.STYLE):
        figures = {"errors": _draw_ratings(results)} if results[0].target else {"confusions": _draw_confusions(tables)}
        if "grid" in tables:
            figures["grid"] = _draw_grid(results)
        return {name: plots.render_svg(figure) for name, figure in figures.items()}


def _draw_confusions(tables: dict[str, pd.DataFrame]) -> Figure:
    label_count = len(tables["confusions"])
    side_inches = min(2 + 0.45 * label_count, 12)
    figure = Figure(figsize=(side_inches, side_inches))
    figure.set_layout_engine("none")
    plots.plot_matrix(tables["confusions"], figure.subplots(), annot=label_count <= 20)
    return figure


def _draw_ratings(results: list[ExperimentResult]) -> Figure:
    """Draw each target's predictions against its ratings, on axes with the same scale."""
    column_count = min(len(results), 3)
    row_count = -(-len(results) // column_count)
    figure = Figure(figsize=(3.3 * column_count, 3.4 * row_count))
    for index, result in enumerate(results, 1):
        ax, values = figure.add_subplot(row_count, column_count, index), result.predictions[["rating", "predicted"]]
        limits = values.min(axis=None), values.max(axis=None)
        ax.plot(limits, limits, color="grey", linestyle=":")
        ax.scatter(values.rating, values.predicted, s=12, alpha=0.45, linewidths=0)
        ax.set(title=truncate_label(result.target, 30), xlabel="rating", ylabel="predicted", aspect="equal")
    return figure


def _draw_grid(results: list[ExperimentResult]) -> Figure:
    grids = [result.grid.scores.iloc[:, 0].unstack("features") for result in results if result.grid]
    figure = Figure(figsize=(6.5, len(grids) * (1.5 + len(grids[0]) * (0.2 + 0.12 * grids[0].shape[1]))))
    for result, scores, ax in zip(results, grids, figure.subplots(len(grids), squeeze=False).flat, strict=True):
        label = f"CCC for {truncate_label(result.target)}" if result.target else "UAR (%)"
        plots.plot_estimates(scores, ax, label=label, mark=result.score.value)
    return figure


def _collect_method_facts(result: ExperimentResult) -> dict[str, Any]:
    """Compute the values that only templates/methods.txt uses."""
    clips = result.dataset.clips
    has_splits = result.protocol == "given" and find_split_column(clips) == "split"
    return {
        "version": __version__,
        "speaker_count": count_speakers(clips) if clips.speaker.notna().all() else 0,
        "split_names": set(normalize_splits(clips)) if has_splits else set(),
        "feature_counts": {name: features_of(table).shape[1] for name, table in result.dataset.tables.items()},
        "classifier_specs": REGRESSORS if result.target else CLASSIFIERS,
        "default_encoder": DEFAULT_ENCODER,
        "inner_fold_count": INNER_FOLD_COUNT,
        "has_held_out_corpora": scoring.has_held_out_corpora(result.predictions),
    }


def _select_references(text: str) -> str:
    """Return the BibTeX entries that `text` cites. In references.bib, the comment above an entry is its citation."""
    source = (Path(__file__).parent / "templates" / "references.bib").read_text(encoding="utf-8")
    entries = re.findall(r"^% (.+)\n(@(?:.+\n)+)", source.replace("VERSION", __version__), re.MULTILINE)
    return "\n".join(entry for citation, entry in entries if f"({citation})" in text)
