"""Display a notebook's computed text, tables, figures and findings, in JupyterLab and in the report."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import quote

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from sertools.corpora import EMOTIONS
from sertools.reporting import exports, plots, render
from sertools.reporting.records import is_chain_run, publish_record
from sertools.reporting.results import Results, describe_overrides
from sertools.storage.tables import SOURCES
from sertools.utils.text_format import format_list


class Page(Results):
    """A notebook's `Study`, which shows its results and saves them.

    Parameters
    ----------
    root, quick, emotions, own_corpus, corpora
        The settings that every notebook shares, as for `Study`.
    **settings
        The notebook's other settings, each under the name of its variable in the parameters cell.
    """

    def __init__(
        self,
        root: str | Path = ".",
        quick: bool = False,
        emotions: Sequence[str] = EMOTIONS,
        own_corpus: str = "",
        corpora: Sequence[str | Path] = (),
        **settings: Any,
    ) -> None:
        super().__init__(root, quick, deepcopy(emotions), own_corpus, corpora, settings=deepcopy(settings))
        self._read_corpora: set[str] = set()
        plt.switch_backend(plt.get_backend())  # the inline backend resets rcParams when it first loads
        plt.rcParams.update(plots.STYLE)
        if self.quick:
            self.show_notice(
                "It uses few repeats and short searches, so its figures are not the study's.", "Quick run."
            )
        if describe_overrides(self):
            self.show_notice(
                f"Its settings are not the study's, so it saves its results in {self.results}.", "Experiment."
            )
        if settings:
            self._display(render.format_paragraph(_format_settings(settings), "Settings:", "caption"))

    def record_settings(self, **settings: Any) -> None:
        """Replace settings with the values that a fitted object has. Call it before saving that object's results.

        Outside the chain, later results go to the directory of the new values, and its `settings.json` lists them.

        Parameters
        ----------
        **settings
            Each value under the name of its variable in the parameters cell, as in `hidden_units=ann.hidden`.
        """
        previous_directory = self.results
        self.settings |= deepcopy(settings)
        if self.results != previous_directory:
            text = f"{_format_settings(settings)} Results are saved in {self.results}."
            self._display(render.format_paragraph(text, "Settings in use:", "caption"))

    def mark_incomplete(self, reason: str) -> None:
        """Make the next `make reproduce` run this notebook again, because of `reason`, such as missing weights."""
        publish_record("incomplete", reason)

    def clips(self, name: str, emotions: Sequence[str] | None = None) -> pd.DataFrame | None:
        """Return `Study.clips`, and record that this notebook depends on the corpus `name`."""
        clips = super().clips(name, emotions)
        if name not in self._read_corpora:
            self._read_corpora.add(name)
            publish_record("corpus", name)
        return clips

    def load_embedding_table(self, **options: Any) -> pd.DataFrame:
        """Return `Study.load_embedding_table`, and mark the run as incomplete if it skipped a corpus."""
        table = super().load_embedding_table(**options)
        if self.skipped_corpora:
            self.mark_incomplete(f"no embedding for {format_list(sorted(self.skipped_corpora))}")
        return table

    def show_text(self, text: str, lead: str = "") -> None:
        """Show a paragraph of plain `text`, after a `lead` in bold."""
        self._display(render.format_paragraph(text, lead))

    def show_notice(self, text: str, lead: str = "") -> None:
        """Show a paragraph that the reader must not miss."""
        self._display(render.format_paragraph(text, lead, "notice"))

    def finding(self, question: str, answer: str, text: str, *, main: bool = False) -> None:
        """Show an answer, which the report's first page repeats and links to.

        Parameters
        ----------
        question : str
            Its anchor is derived from it, so it must be unique in the notebook.
        answer : str
            A few words with no full stop, such as "Yes".
        text : str
            The evidence, for a reader who has not seen this page.
        main : bool
            Whether the report opens with it.
        """
        anchor = f"answer-{render.slugify(question)}"
        self._display(render.format_paragraph(text, f"{question} {answer}.", "finding", anchor=anchor))
        finding = {"question": question, "answer": answer, "text": text, "main": bool(main), "anchor": anchor}
        publish_record("finding", finding)

    def show(self, table: pd.DataFrame, caption: str = "", *, save: str = "", digits: int = 1) -> None:
        """Show a table, with links to it as CSV and LaTeX.

        Parameters
        ----------
        table : DataFrame
            Each cell is a number, text or an `Estimate`.
        caption : str
            Plain text, shown above the table.
        save : str
            The name of its files in `results / "tables"`. If empty, the links are data URLs.
        digits : int
            The decimals shown of a float. The CSV has them all.
        """
        links = self._make_links("tables", save, exports.export_table(table, caption, digits))
        self._display(render.format_table(table, caption, links, digits))

    def show_figure(
        self,
        figure: Figure,
        caption: str,
        *,
        alt: str,
        data: pd.DataFrame | None = None,
        save: str = "",
        main: bool = False,
    ) -> None:
        """Show a figure, with links to it as SVG and to its data as CSV.

        Parameters
        ----------
        figure : Figure
            At most 7.5 inches wide, so that a phone can show it.
        caption : str
            Plain text, shown below the figure.
        alt : str
            What the figure shows, for a reader who cannot see it.
        data : DataFrame, optional
            The plotted values, which are linked as CSV.
        save : str
            The name of its files in `results / "figures"`. If empty, the links are data URLs.
        main : bool
            Whether the report opens with it.
        """
        svg = plots.render_svg(figure)
        files = {"svg": svg}
        if data is not None:
            files["csv"] = exports.encode_csv(exports.flatten_table(data))
        plt.close(figure)  # the inline backend would display an open figure again
        html = render.format_figure(svg, caption, alt, self._make_links("figures", save, files))
        if not plots.has_axis_labels(figure):
            html = f'<div class="unlabelled-axis">{html}</div>'  # for `sertools.reporting.check`
        self._display(html)
        if main:
            publish_record("figure", html)

    def show_sources(self, table: pd.DataFrame, *, ladder: bool = False) -> None:
        """Show the source and the credit of each corpus in a table.

        Parameters
        ----------
        table : DataFrame
            From `Study.table`.
        ladder : bool
            Whether the corpora are the thesis's ladder, in which case a substitute corpus gets a notice.
        """
        for source, rows in table.groupby("source"):
            titles = [
                self.get_title(name, ladder=ladder) + (f" ({SOURCES[name].credit})" if name in SOURCES else "")
                for name in rows.corpus.unique()
            ]
            lead = "From their audio:" if source == "audio" else "From the committed tables:"
            self.show_text(f"{format_list(titles)}.", lead)
        if ladder and self.has_substitute:
            self.show_notice(
                "Keio-ESD is by application only and is absent, so the Korean EmotionTTS corpus is the fifth rung. "
                "The thesis's figures for the top rung are a reference on other data, not a match or a miss.",
                "Stand-in.",
            )
        if names := list(table.corpus[table.speaker.isna()].unique()):
            self.show_notice(f"{format_list(names)} has no speaker ids, so pooled splits hold it out whole.")

    def _make_links(self, subdirectory: str, name: str, files: Mapping[str, bytes]) -> dict[str, str]:
        """Save `files` and return their URLs relative to the notebook, or return data URLs if `name` is empty."""
        if not name:
            return render.make_data_urls(files)
        notebook_directory = Path(self.root, "reports", "notebooks") if is_chain_run() else Path.cwd()
        paths = self._save_files(self.results / subdirectory, name, files)
        return {suffix: quote(os.path.relpath(path, notebook_directory)) for suffix, path in paths.items()}

    def _display(self, html: str) -> None:
        display(HTML(html))


def _format_settings(settings: Mapping[str, Any]) -> str:
    return "; ".join(f"{name} = {value!r}" for name, value in settings.items()) + "."
