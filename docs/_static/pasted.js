// Sphinx's search needs every word, which a pasted message never satisfies. This puts
// the message's own entry above its results.
(() => {
  // Servers refuse a long address, but they never see what follows the #.
  const LONGEST_QUERY = 500;

  function submitLongMessage(event) {
    const message = event.target.elements.q?.value ?? "";
    if (!event.target.matches("[role=search]") || message.length <= LONGEST_QUERY) return;
    event.preventDefault();
    const address = new URL(event.target.action);
    address.search = new URLSearchParams({ q: message.slice(-LONGEST_QUERY) });
    address.hash = new URLSearchParams({ message });
    location.assign(address);
  }

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children); // A string becomes text, never HTML.
    return made;
  }

  function link(address, text) {
    const made = Object.assign(element("a", text), { href: address });
    // Or the next page would highlight each word of the traceback.
    made.addEventListener("click", () => localStorage.removeItem("sphinx_highlight_terms"));
    return made;
  }

  const prose = (text) =>
    text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? element("code", piece) : piece));

  function show(table) {
    document.querySelector(".pasted")?.remove();
    const whole = new URLSearchParams(location.hash.slice(1)).get("message");
    const query = whole ?? new URLSearchParams(location.search).get("q") ?? "";
    const message = query.replace(/\s+/g, " ");
    for (const box of document.querySelectorAll("input[name=q]")) box.value = message;
    const items = table
      .filter((row) => new RegExp(row.pattern, "i").test(message))
      .filter((row, index, rows) => rows.findIndex((r) => r.anchor === row.anchor) === index)
      .map((row) => element(
        "li",
        link(`errors.html#${row.anchor}`, row.title),
        element("p", ...prose(row.cause)),
        element("p", element("strong", "Fix: "), ...prose(row.fix)),
      ));
    if (!items.length) return;
    const list = Object.assign(element("ul", ...items), { className: "search" });
    const title = items.length > 1 ? "This message has one of these causes" : "This message is known";
    const found = Object.assign(element("div", element("h2", title), list), { className: "pasted" });
    const operator = message.match(/\baten(?:::|\.)\w+(?:\.\w+)?/g)?.at(-1);
    if (operator) {
      const address = `catalogue.html?${new URLSearchParams({ q: operator })}`;
      found.append(element("p", "It names ", link(address, operator), ", which the catalogue may have."));
    }
    document.getElementById("search-results").prepend(found);
  }

  document.addEventListener("submit", submitLongMessage);
  document.addEventListener("DOMContentLoaded", () => {
    const patterns = document.getElementById("pasted-patterns");
    if (!patterns) return;
    const table = JSON.parse(patterns.textContent);
    show(table);
    window.addEventListener("hashchange", () => show(table));
  });
})();
