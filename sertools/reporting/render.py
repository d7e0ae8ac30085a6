"""The HTML parts that the notebooks and `evaluate`'s page share. Users' text is always escaped.

Styles are inline, because JupyterLab loads no style sheet of ours.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from sertools.reporting import exports

_MATHJAX_IGNORE = "tex2jax_ignore mathjax_ignore"
_FILE_TYPES = {"csv": ("CSV", "text/csv"), "tex": ("LaTeX", "application/x-tex"), "svg": ("SVG", "image/svg+xml")}
# A translucent background suits both light and dark themes.
_BOX_STYLE = "padding:.6em .9em;margin:.6em 0;border-left:4px solid rgb({0});background-color:rgba({0},.14)"
_STYLES = {
    "prose": "",
    "finding": _BOX_STYLE.format("40,140,210"),
    "notice": _BOX_STYLE.format("230,159,0"),
    "caption": "font-size:.9em;margin:.3em 0;text-align:left",
}
_FRAME = '<div class="frame" tabindex="0" style="overflow-x:auto">{}</div>'


def slugify(text: str) -> str:
    """Convert a heading to its anchor, as GitHub does.

    >>> slugify("Does AdaBoost.M2 win?")
    'does-adaboostm2-win'
    """
    return re.sub(r"[^\w\- ]", "", text.strip().lower()).replace(" ", "-")


def format_paragraph(text: str, lead: str = "", kind: str = "prose", *, anchor: str = "") -> str:
    """Format plain text as an HTML paragraph.

    Parameters
    ----------
    text : str
    lead : str
        Words in bold before the text.
    kind : {"prose", "finding", "notice", "caption"}
    anchor : str
        The element's id.
    """
    opening = f"<strong>{escape(lead)}</strong> " if lead else ""
    id_attribute = f' id="{escape(anchor)}"' if anchor else ""
    return f'<p class="{kind} {_MATHJAX_IGNORE}"{id_attribute} style="{_STYLES[kind]}">{opening}{escape(text)}</p>'


def format_table(frame: pd.DataFrame, caption: str, links: Mapping[str, str], digits: int = 1, **scale: Any) -> str:
    """Format a table under its caption, with floats rounded and a dash for a missing value.

    Parameters
    ----------
    frame : DataFrame
    caption : str
    links : mapping of str to str
        The URL of each exported file, by suffix.
    digits : int
        The decimals of a float.
    **scale
        If given, the `cmap`, `vmin` and `vmax` that colour the cells. They default to percentages.
    """
    styler = exports.style_table(frame, digits).set_uuid(hashlib.sha256(ascii(caption).encode()).hexdigest()[:8])
    if scale:
        styler.background_gradient(axis=None, **{"cmap": "Purples", "vmin": 0, "vmax": 100} | scale)
        styler.highlight_null(props="background-color:transparent;color:inherit")
    table = _FRAME.format(styler.to_html())
    return f'<div class="table {_MATHJAX_IGNORE}">{format_caption(caption, links)}{table}</div>'


def format_figure(svg: bytes, caption: str, alt: str, links: Mapping[str, str]) -> str:
    """Format a figure above its caption. On a narrow screen it scrolls, so that its text stays legible.

    Parameters
    ----------
    svg : bytes
        From `render_svg`.
    caption, alt : str
        The caption, and the image's alternative text.
    links : mapping of str to str
        The URL of each exported file, by suffix.
    """
    width_pt = float(re.findall(rb'width="([\d.]+)pt"', svg)[0])
    style = f"width:100%;max-width:{width_pt:.0f}pt;min-width:{0.7 * width_pt:.0f}pt"
    image = _FRAME.format(f'<img alt="{escape(alt)}" src="{make_data_urls({"svg": svg})["svg"]}" style="{style}">')
    figcaption = format_caption(caption, links, "figcaption")
    return f'<figure class="{_MATHJAX_IGNORE}" style="margin:1em 0">{image}{figcaption}</figure>'


def format_caption(text: str, links: Mapping[str, str], tag: str = "p") -> str:
    """Format a caption as the element `tag`, followed by a download link for each URL in `links`."""
    anchors = []
    for suffix, url in links.items():
        download = f' download="{slugify(text)[:40] or "export"}.{suffix}"' if url.startswith("data:") else ""
        anchors.append(f'<a class="export" href="{escape(url)}"{download}>{_FILE_TYPES[suffix][0]}</a>')
    content = f'<span class="words">{escape(text)}</span> <span class="exports">{" · ".join(anchors)}</span>'
    return f'<{tag} class="caption" style="{_STYLES["caption"]}">{content}</{tag}>'


def make_data_urls(files: Mapping[str, bytes]) -> dict[str, str]:
    """Encode each file's contents as a `data:` URL, by suffix."""
    return {
        suffix: f"data:{_FILE_TYPES[suffix][1]};base64,{base64.b64encode(contents).decode()}"
        for suffix, contents in files.items()
    }
