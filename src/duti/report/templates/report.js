// Sorts, searches and filters the table of suspect rows.
const $ = (selector) => document.querySelector(`#suspects ${selector}`);
const rows = [...$("tbody").rows];
const headings = [...$("thead tr").cells];
const unlistedCount = Number($(".filters").dataset.unlisted); // flagged rows that the table omits
const collator = new Intl.Collator(undefined, { numeric: true });

const getRowId = (row) => row.querySelector(".id").textContent.toLowerCase();
const getRowText = (row) => [...row.querySelectorAll(".id, .from, .to, .data")].map((cell) => cell.textContent).join(" ");

function matchesFilters(row) {
  const values = JSON.parse(row.dataset.values); // for each filter, the options that select the row
  const isSelected = (select) => !select.value || values[select.dataset.filter].includes(select.value);
  return [...document.querySelectorAll("[data-filter]")].every(isSelected) && ["", row.dataset.pattern].includes($("#cause").value);
}

// Numbers and dates sort by `data-sort`, since their text may have any format. Empty cells sort last.
function compareCells(a, b, direction) {
  const [x, y] = [a.dataset.sort, b.dataset.sort];
  if (x === "" || y === "") return (x === "") - (y === "");
  if (x && y) return direction * (x - y);
  return !x - !y || direction * collator.compare(a.textContent.trim(), b.textContent.trim());
}

function formatStatus(visibleCount, hasIdMatch, isFiltered) {
  const status = `${visibleCount} of ${rows.length} shown${hasIdMatch ? ", the row with that id first" : ""}.`;
  if (!isFiltered || hasIdMatch) return status;
  const others = unlistedCount ? `${unlistedCount.toLocaleString("en")} more flagged rows, and all other rows,` : "All other rows";
  return `${status} Only these ${rows.length} were searched. ${others} are in findings.csv.`;
}

// `#order` holds the 1-based index of the sort column, negated for descending order.
function updateTable() {
  const order = Number($("#order").value);
  const [column, direction] = [Math.abs(order) - 1, Math.sign(order)];
  for (const heading of headings) heading.ariaSort = null;
  headings[column].ariaSort = direction > 0 ? "ascending" : "descending";

  const query = $("[type=search]").value.trim().toLowerCase();
  const idMatches = query ? rows.filter((row) => getRowId(row) === query) : [];
  for (const row of rows) {
    const text = getRowText(row).toLowerCase();
    const isMatch = matchesFilters(row) && query.split(/\s+/).every((word) => text.includes(word));
    row.hidden = !isMatch && !idMatches.includes(row);
    row.classList.toggle("exact", idMatches.includes(row));
  }
  const sortedRows = rows.toSorted((a, b) => compareCells(a.cells[column], b.cells[column], direction));
  $("tbody").append(...new Set([...idMatches, ...sortedRows]));
  const visibleCount = rows.filter((row) => !row.hidden).length;
  $("output").value = formatStatus(visibleCount, idMatches.length, query || visibleCount < rows.length);
}

$(".filters").addEventListener("input", updateTable);
for (const [index, heading] of headings.entries()) {
  heading.addEventListener("click", () => {
    $("#order").value = heading.ariaSort === "ascending" ? -(index + 1) : index + 1;
    updateTable();
  });
}
// A browser restores form controls only after the page's scripts have run.
addEventListener("pageshow", () => setTimeout(updateTable));
updateTable();
