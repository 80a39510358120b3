"use strict";

const words = new Intl.Collator(undefined, { numeric: true });

// Numbers come before text, and blanks last, whichever way a column is sorted.
function sortKey(cell) {
  if ("blank" in cell.dataset) return { kind: 2, value: "" };
  if ("number" in cell.dataset) return { kind: 0, value: Number(cell.dataset.number) };
  return { kind: 1, value: cell.textContent };
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = Array.from(body.rows, (row) => ({ row, ...sortKey(row.cells[heading.cellIndex]) }));
  rows.sort((a, b) => a.kind - b.kind || sign * (a.kind ? words.compare(a.value, b.value) : a.value - b.value));
  body.append(...rows.map(({ row }) => row));
}

function filter(box) {
  const wanted = box.value.trim().toLowerCase();
  for (const row of box.parentNode.querySelector("tbody").rows) {
    row.hidden = !Array.from(row.cells).some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
}

function highlight(key, on) {
  for (const line of key.closest("figure").querySelectorAll("svg [data-series]")) {
    line.classList.toggle("dimmed", on && line.dataset.series !== key.dataset.series);
  }
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
for (const box of document.querySelectorAll("input")) box.addEventListener("input", () => filter(box));
for (const key of document.querySelectorAll("li[data-series]")) {
  key.addEventListener("mouseenter", () => highlight(key, true));
  key.addEventListener("mouseleave", () => highlight(key, false));
}
