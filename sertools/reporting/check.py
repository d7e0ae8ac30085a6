"""List the faults that a reader of a report would meet: `python -m sertools.reporting.check reports`.

The pages are inspected in Chromium, through Playwright, which comes with the `test` extra.
"""

import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sertools.errors import import_optional

# The media type and the width in CSS pixels. Paper is A4 less its margins.
VIEWS = {"a phone": ("screen", 360), "a desktop": ("screen", 1280), "paper": ("print", 680)}
FAULT_SELECTORS = {
    "no caption": ".words:empty",
    "no alt text": "img:not([alt]), img[alt='']",
    "no axis label": ".unlabelled-axis",
    "no data link": "figure:not(:has(.export[href$='.csv'], .export[download$='.csv']))",
    "not shown by Page": "table.dataframe, .cell_output > img",
    "equation not typeset": ".math-error",
    "needs the network": ":is([src^='http'], [src^='//'], link[href^='http'])",
}
# On a phone these may scroll. Elsewhere their whole content must show.
_FRAMES = ".frame, .equation, .pst-scrollable-table-container"
_DESCRIBE = """elements => elements.map(element =>
  ((element.closest("div.table, figure") ?? element).innerText.trim() || element.outerHTML)
    .replace(/\\s+/g, " ").slice(0, 60))"""
_FIND_OVERFLOW = f"""elements => ({_DESCRIBE})(elements.filter(each => each.scrollWidth > each.clientWidth + 1))"""


def find_faults(directory: Path) -> list[str]:
    """Check every page of a report.

    Parameters
    ----------
    directory : Path
        The output of `sertools reproduce` or `sertools evaluate`.

    Returns
    -------
    list of str
        One line for each dead link, each element that is too wide, and each match of `FAULT_SELECTORS`.
    """
    directory = directory.resolve()
    if not (directory / "index.html").is_file():
        return [f"{directory} has no index.html"]
    page_faults, links, anchors = [], {}, {}
    playwright = import_optional("playwright.sync_api", extra="test", needed_for="Checking a report")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        for path in sorted(set(directory.rglob("*.html")) - set(directory.glob("_static/*"))):
            page.goto(path.as_uri())
            anchors[path] = {"", *page.locator("[id]").evaluate_all("elements => elements.map(each => each.id)")}
            # A play button links to a recording, which is outside the report.
            references = page.locator("a[href]:not(.play), img[src]")
            links[path] = references.evaluate_all("elements => elements.map(each => each.href ?? each.src)")
            for fault, selector in FAULT_SELECTORS.items():
                page_faults += [(path, f"{fault}: {text}") for text in page.locator(selector).evaluate_all(_DESCRIBE)]
            for view, (media, width) in VIEWS.items():
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 900})
                boxes = page.locator("html" if view == "a phone" else f"html, {_FRAMES}")
                page_faults += [(path, f"too wide for {view}: {text}") for text in boxes.evaluate_all(_FIND_OVERFLOW)]

    for path, urls in links.items():
        for url in map(urlsplit, urls):
            target, anchor = Path(unquote(url.path)), unquote(url.fragment)
            is_present = target.is_relative_to(directory) and target.is_file()
            if url.scheme == "file" and not (is_present and anchor in anchors.get(target, {anchor})):
                page_faults.append((path, f"dead link: {url.geturl().removeprefix(directory.as_uri() + '/')}"))
    return sorted({f"{path.relative_to(directory)}: {fault}" for path, fault in page_faults})


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(sys.argv[1] if sys.argv[1:] else "reports"))) or None)
