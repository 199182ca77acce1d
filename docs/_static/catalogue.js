// Filters the operator catalogue. Without this script the whole table shows.
(() => {
  const [text, runs, gaps, count, empty, csv] = ["text", "runs", "gaps", "count", "empty", "csv"]
    .map((id) => document.getElementById(`catalogue-${id}`));
  const body = document.querySelector("#catalogue tbody");
  const rules = JSON.parse(document.getElementById("catalogue-spellings").textContent);
  const entries = [...body.rows].map((row) => {
    const name = row.id.slice("op-".length);
    return { row, name, verdict: row.cells[1].textContent };
  });
  const { lookUp, readings } = overloadIndex(entries.map((entry) => entry.name), rules);

  function ranked(query) {
    if (!query) return { exact: [], all: entries };
    const rank = ({ row, verdict }) => (verdict === "not known") - ("lead" in row.dataset);
    const { names, spelling } = lookUp(query);
    const exact = entries.filter((entry) => names.includes(entry.name));
    exact.sort((a, b) => rank(a) - rank(b));
    const bare = spelling.replace(/^.*aten(::|\.)/i, "").replaceAll(" ", "_");
    const part = (readings(spelling)[0] ?? bare).toLowerCase();
    const place = (entry) => entry.name.toLowerCase().indexOf(part);
    const others = entries.filter((entry) => place(entry) >= 0 && !exact.includes(entry));
    others.sort((a, b) => (place(a) > 0) - (place(b) > 0));
    return { exact, all: [...exact, ...others] };
  }

  function filter() {
    const { exact, all } = ranked(text.value.trim());
    const shown = all.filter(({ row, verdict }) =>
      (!gaps.checked || "gap" in row.dataset) && (!runs.value || verdict === runs.value));
    const rows = new Set(shown.map((entry) => entry.row));
    for (const entry of entries) {
      entry.row.hidden = !rows.has(entry.row);
      entry.row.toggleAttribute("data-exact", exact.includes(entry));
    }
    // Moving a row makes it lose :target, so move none unless the order changes.
    const standing = [...body.rows].filter((row) => rows.has(row));
    if (shown.some((entry, index) => entry.row !== standing[index])) body.prepend(...rows);
    count.textContent = `${shown.length} of ${entries.length} shown`;
    empty.hidden = shown.length > 0;
    empty.textContent = all.length
      ? "The other filters hide every match. Set Runs to any, and untick the box."
      : "No ATen operator has this name. Try a part of the name. Or run the command optrail why, "
        + "which suggests similar names and also knows operators outside ATen.";
  }

  function saveShownRows() {
    const [head, ...records] = window.catalogueCsv.split(/\n(?=aten::)/).map((r) => r.trimEnd());
    const byId = new Map(records.map((r) => [r.split(",", 1)[0].replace("aten::", "op-"), r]));
    const shown = [...body.rows].filter((row) => !row.hidden).map((row) => byId.get(row.id));
    const file = new Blob([[head, ...shown, ""].join("\n")], { type: "text/csv" });
    const saving = { href: URL.createObjectURL(file), download: csv.getAttribute("href") };
    Object.assign(document.createElement("a"), saving).click();
  }

  function keepInAddress() {
    const address = new URL(location);
    const values = { q: text.value.trim(), runs: runs.value, gaps: gaps.checked ? "1" : "" };
    address.search = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
    // Or a reload would clear the filter, to show a row that was linked to earlier.
    if (linkedRow()?.hidden) address.hash = "";
    history.replaceState(null, "", address);
  }

  const linkedRow = () => entries.find(({ row }) => `#${row.id}` === location.hash)?.row;

  // A link to a row must work even when the filter hides that row.
  function showLinkedRow() {
    const row = linkedRow();
    if (!row?.hidden) return;
    text.value = runs.value = "";
    gaps.checked = false;
    filter();
    keepInAddress();
    row.scrollIntoView();
  }

  function readAddress() {
    const given = new URLSearchParams(location.search);
    text.value = given.get("q") ?? "";
    runs.value = given.get("runs") ?? "";
    if (runs.selectedIndex < 0) runs.value = "";
    gaps.checked = given.has("gaps");
    filter();
    showLinkedRow();
  }

  for (const control of [text, runs, gaps]) {
    control.addEventListener("input", () => {
      filter();
      body.closest(".optrail-scroll").scrollTop = 0;
      keepInAddress();
    });
  }
  csv.addEventListener("click", (event) => {
    event.preventDefault();
    const loading = { src: `${csv.href}.js`, onload: saveShownRows };
    document.head.append(Object.assign(document.createElement("script"), loading));
  });
  window.addEventListener("popstate", readAddress); // A click on a link to a row, too.
  document.getElementById("catalogue-filter").hidden = false;
  readAddress();
})();
