// Sorts the table of misclassified clips by a click on a heading, and plays its links in the page.
const playlist = document.querySelector(".playlist");
const tableBody = playlist.querySelector("tbody");
const player = playlist.querySelector("audio");
const statusLine = playlist.querySelector("output");

const collator = new Intl.Collator(undefined, { numeric: true });
const compareCells = (a, b) => (isNaN(a) || isNaN(b) ? collator.compare(a, b) : a - b);

function sortRows(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const cell of heading.parentElement.cells) cell.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const getText = (row) => row.cells[heading.cellIndex].textContent;
  tableBody.append(...[...tableBody.rows].sort((a, b) => sign * compareCells(getText(a), getText(b))));
}

// The label stays beside its button, because Chromium prints no button in a heading that repeats on each page.
for (const heading of playlist.querySelectorAll("thead th:not(:first-child)")) {
  const label = Object.assign(document.createElement("span"), { textContent: heading.textContent });
  const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
  button.onclick = () => sortRows(heading);
  heading.replaceChildren(button, label);
}

async function describePlaybackError(url) {
  if (location.protocol === "file:") {
    return "This recording cannot be played. It or this page has moved, or the browser does not support its format.";
  }
  const response = await fetch(url, { method: "HEAD" }).catch(() => null);
  if (response?.ok) return "This recording cannot be played, because the browser does not support its format.";
  return "The web server does not serve this recording. Open index.html as a file, or serve a directory that " +
    "contains both this page and the recordings.";
}

player.onerror = async () => {
  statusLine.value = await describePlaybackError(player.src);
};

for (const link of playlist.querySelectorAll("a.play")) {
  link.onclick = (event) => {
    event.preventDefault();
    statusLine.value = link.title;
    player.hidden = false;
    player.src = link.href;
    player.play().catch(() => {}); // `onerror` reports a failure, and a later click also rejects this promise
  };
}
