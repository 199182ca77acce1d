// Filters the operator catalogue. Without this script the whole table shows.
(() => {
  const text = document.getElementById("catalogue-text");
  const gaps = document.getElementById("catalogue-gaps");
  const rows = [...document.querySelectorAll("#catalogue tbody tr")];
  const names = rows.map((row) => row.id.slice("op-".length).toLowerCase());

  function filter() {
    const wanted = text.value.trim().toLowerCase().replace(/^(torch\.ops\.)?aten(::|\.)/, "");
    rows.forEach((row, index) => {
      row.hidden = !names[index].includes(wanted) || (gaps.checked && !("gap" in row.dataset));
    });
    const shown = rows.filter((row) => !row.hidden).length;
    document.getElementById("catalogue-count").textContent = `${shown} of ${rows.length} shown`;
  }

  text.addEventListener("input", filter);
  gaps.addEventListener("input", filter);
  // A link to a row must work even when the filter hides that row.
  window.addEventListener("hashchange", () => {
    const row = document.getElementById(location.hash.slice(1));
    if (row?.hidden) {
      text.value = "";
      gaps.checked = false;
      filter();
      row.scrollIntoView();
    }
  });
  document.getElementById("catalogue-filter").hidden = false;
  filter();
})();
