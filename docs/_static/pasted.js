// Sphinx's search needs every word, which a pasted message never satisfies. This puts
// the message's causes, or an operator's verdict, or where to go next above its results.
(() => {
  // Servers refuse a long address, but they never see what follows the #.
  const LONGEST_QUERY = 500;
  const MOST_WORDS = 5;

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

  const link = (href, text) => Object.assign(element("a", text), { href });

  const prose = (text) =>
    text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? element("code", piece) : piece));

  // Each operator that a message blames, as the overloads of it that the catalogue has.
  function blamedIn(message, { culprit, index }) {
    const blaming = message.match(new RegExp(culprit, "g"))?.join(" ") ?? "";
    const named = blaming.match(/\b\w+::\w+(?:\.\w+)?|\baten\.\w+(?:\.\w+)?/g) ?? [];
    return [...new Set(named)].map((name) => index.lookUp(name).names);
  }

  // As `optrail why` gives them: errors, likeliest first, and then warnings.
  function entriesFor(message, hasError, { patterns, entries, harmless }) {
    const found = new Map();
    for (const { kind, pattern, is_warning: isWarning } of patterns) {
      if (!found.has(kind) && new RegExp(pattern, "i").test(message)) {
        found.set(kind, { kind, isWarning, ...entries[kind] });
      }
    }
    // "Change nothing" is no answer to a paste that holds anything else.
    if (found.size > 1 || hasError) found.delete(harmless);
    return [...found.values()];
  }

  // Drops the causes that the facts of every blamed operator rule out, unless none would stay.
  function possibleCauses(causes, blamed, { needs, operators }) {
    const possible = causes.filter(({ kind }) => {
      if (!needs[kind] || !blamed.length) return true;
      const [fact, needed] = needs[kind];
      return blamed.some((names) => names.some((name) => operators[name].includes(fact)) === needed);
    });
    return possible.length ? possible : causes;
  }

  const labelled = (label, text) => element("p", element("strong", `${label} `), ...prose(text));

  function entryList(title, entries) {
    const items = entries.map((entry) => {
      const item = element(
        "li", link(`errors.html#${entry.anchor}`, entry.title), element("p", ...prose(entry.cause)));
      if (entry.fix) item.append(labelled("Fix:", entry.fix));
      item.dataset.kind = entry.kind;
      return item;
    });
    return [element("h2", title), Object.assign(element("ul", ...items), { className: "search" })];
  }

  // What the catalogue's filter and the table of verdicts call these overloads.
  function nameOf(names) {
    return `aten::${names.length > 1 ? names[0].split(".")[0] : names[0]}`;
  }

  function catalogueLink(name) {
    const address = `catalogue.html?${new URLSearchParams({ q: name })}`;
    return element("p", "See ", link(address, name), " in the operator catalogue.");
  }

  // Whether the operator or layer that a query names runs, in the words of `optrail why`.
  function verdictOn(query, { index, verdicts, verdictOf }) {
    const { names, alias } = index.lookUp(query);
    if (!names.length) return [];
    const name = alias ? query.trim() : nameOf(names);
    const sentences = verdicts[verdictOf[alias ?? name]] ?? [
      ["Not known:", "no sample call of this operator was lowered. To find out, run "
        + "`optrail inspect` on a model that calls the operator."],
    ];
    return [
      element("h2", "Does ", element("code", name), " run under ExecuTorch?"),
      ...sentences.map(([label, text]) => labelled(label, text)),
      catalogueLink(name),
    ];
  }

  const whereNext = () => element(
    "p", "Run ", link("inspect.html", "optrail inspect"), " on your model to find where it stops. ",
    "You can also read the ", link("errors.html", "known errors"), ", or look an operator up in the ",
    link("catalogue.html", "catalogue"), ".");

  // The causes of a paste's error, then its warnings, then a link for each operator.
  function answerTo(message, hasError, knowledge) {
    const entries = entriesFor(message, hasError, knowledge);
    const blamed = blamedIn(message, knowledge);
    const causes = possibleCauses(entries.filter((entry) => !entry.isWarning), blamed, knowledge);
    const warnings = entries.filter((entry) => entry.isWarning);
    const parts = [];
    if (causes.length) {
      const title = causes.length > 1 ? "Possible causes, likeliest first" : "The likeliest cause";
      parts.push(...entryList(title, causes));
    } else if (hasError) {
      parts.push(element("h2", "This error is not known"), whereNext());
    }
    if (warnings.length) {
      const title = parts.length ? "Your text also has a warning" : "This is a warning, not an error";
      parts.push(...entryList(title, warnings));
    }
    if (!parts.length) return [];
    const known = blamed.filter((names) => names.length).map(nameOf);
    return [...parts, ...[...new Set(known)].map(catalogueLink)];
  }

  // Returns whether the query is a message, and not a few words.
  function show(knowledge) {
    document.querySelectorAll(".pasted, .nothing-found").forEach((old) => old.remove());
    const whole = new URLSearchParams(location.hash.slice(1)).get("message");
    const query = whole ?? new URLSearchParams(location.search).get("q") ?? "";
    const message = query.replace(/\s+/g, " ");
    for (const box of document.querySelectorAll("input[name=q]")) box.value = message;
    const hasError = new RegExp(knowledge.anyError, "i").test(message);
    const answer = answerTo(message, hasError, knowledge);
    const parts = answer.length ? answer : verdictOn(message, knowledge);
    const found = element("div", ...(parts.length ? parts : [whereNext()]));
    found.className = parts.length ? "pasted" : "nothing-found";
    document.getElementById("search-results")[parts.length ? "prepend" : "after"](found);
    return answer.length > 0 || message.split(" ").length > MOST_WORDS;
  }

  document.addEventListener("submit", submitLongMessage);
  document.addEventListener("DOMContentLoaded", () => {
    const patterns = document.getElementById("pasted-patterns");
    if (!patterns) return;
    const knowledge = JSON.parse(patterns.textContent);
    knowledge.index = overloadIndex(Object.keys(knowledge.operators), knowledge.spellings);
    let isMessage = show(knowledge);
    window.addEventListener("hashchange", () => (isMessage = show(knowledge)));
    // Sphinx stores the words as it lists results, and the next page would light each.
    const forget = () => isMessage && localStorage.removeItem("sphinx_highlight_terms");
    new MutationObserver(forget).observe(document.getElementById("search-results"), {
      childList: true,
      subtree: true,
    });
    forget();
  });
})();
