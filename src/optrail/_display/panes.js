/* Choose lines in one pane, and light their relatives in all. Every view carries this
   script, so it leaves alone the views that an earlier copy has started. */
document.querySelectorAll(".optrail-trail").forEach((view, position) => {
  if (view.optrailStarted) return;
  view.optrailStarted = true;
  const { parents, members, sets, opening } = JSON.parse(view.dataset.links);
  const all = (selector) => [...view.querySelectorAll(selector)];
  const lines = all("pre > span");
  const numbers = new Map(lines.map((line, number) => [line, number]));
  const children = lines.map(() => []);
  parents.forEach((from, number) => from.forEach((p) => children[p].push(number)));
  const [status] = all("[role=status]");
  /* The box that hides unlit lines. */
  const [brief] = all("[type=checkbox]");
  window.optrailViews = (window.optrailViews || 0) + 1;
  const idPrefix = `optrail-${window.optrailViews}`;
  const panes = all("pre").map((list) => ({
    list,
    key: list.parentNode.dataset.key,
    title: list.getAttribute("aria-label"),
    first: numbers.get(list.firstChild),
    size: list.children.length,
    count: list.previousSibling.appendChild(document.createElement("span")),
  }));
  const paneOf = (number) => panes.findLast((pane) => pane.first <= number);

  /* The choice is an option of each chooser, and perhaps a line, as `line=edge-12`. */
  let choice = new URLSearchParams();
  let lit = new Set();
  let chosen;
  /* The line that the arrow keys move from. */
  let cursor;

  /* A notebook's address is the notebook's own. A page's second view has `line2`. */
  const hasAddress = !view.closest(".jp-OutputArea") && /^(https?|file):/.test(location.href);
  const names = ["line", "brief", ...Object.keys(sets)];
  const inAddress = (name) => (position === 0 ? name : `${name}${position + 1}`);

  function readAddress() {
    const query = new URLSearchParams(hasAddress ? location.search : "");
    const given = names.filter((name) => query.has(inAddress(name)));
    const pairs = given.map((name) => [name, query.get(inAddress(name))]);
    choice = new URLSearchParams(given.length ? pairs : opening);
    brief.checked = choice.has("brief");
    /* A shared link is about the view, but a reload keeps the reader's own place. */
    const isNew = performance.getEntriesByType("navigation")[0]?.type === "navigate";
    if (given.length && isNew && !location.hash) {
      addEventListener("load", () => view.scrollIntoView({ behavior: "instant" }));
    }
  }

  function writeAddress() {
    if (!hasAddress) return;
    const url = new URL(location.href);
    url.hash = "";
    names.forEach((name) => url.searchParams.delete(inAddress(name)));
    for (const [name, value] of choice) {
      if (value && name !== "brief") url.searchParams.set(inAddress(name), value);
    }
    if (!lit.size) url.searchParams.set(inAddress("line"), "none");
    if (brief.checked) url.searchParams.set(inAddress("brief"), "1");
    history.replaceState(history.state, "", url);
  }

  function chosenLine() {
    const [, key, index] = /^(.+)-(\d+)$/.exec(choice.get("line")) || [];
    const pane = panes.find((pane) => pane.key === key);
    return pane && Number(index) < pane.size ? pane.first + Number(index) : undefined;
  }

  const chosenOptions = () =>
    Object.keys(sets).filter((name) => Object.hasOwn(sets[name], choice.get(name)));

  /* The lines that the chosen option of each of these choosers has. */
  function linesOfOptions(choosers) {
    const [first = [], ...others] = choosers.map((name) => sets[name][choice.get(name)]);
    const required = others.map((other) => new Set(other));
    return first.filter((number) => required.every((other) => other.has(number)));
  }

  /* These lines with their ancestors and descendants, and the lines that describe any.
     The search never goes up and then down, which would light a line's siblings. */
  function relatives(start) {
    const found = new Set();
    for (const links of [parents, children]) {
      const reached = new Set(start);
      for (const number of reached) links[number].forEach((next) => reached.add(next));
      reached.forEach((number) => found.add(number));
    }
    for (const [number, described] of Object.entries(members)) {
      if (described.some((member) => found.has(member))) found.add(Number(number));
    }
    return found;
  }

  const trailOf = (number) => relatives(members[number] || [number]);

  /* The options of a chooser, such as the time steps, that a trail passes through. */
  const optionsOn = (trail, name) =>
    Object.keys(sets[name]).filter((key) => sets[name][key].some((number) => trail.has(number)));

  /* The choosers that narrow what is lit. A line that is in no gate ignores the gate. */
  function appliedOptions() {
    if (chosen === undefined) return chosenOptions();
    const trail = trailOf(chosen);
    return chosenOptions().filter((name) => optionsOn(trail, name).includes(choice.get(name)));
  }

  /* The trail of the chosen line, within the chosen options; or the options' own trail. */
  function linesToLight() {
    const inOptions = linesOfOptions(appliedOptions());
    if (chosen === undefined) return relatives(inOptions);
    const trail = trailOf(chosen);
    const narrowed = relatives(inOptions.filter((number) => trail.has(number)));
    if (!narrowed.has(chosen)) return trail;
    return new Set([...trail].filter((number) => narrowed.has(number)));
  }

  const litIn = (pane) =>
    [...lit].filter((number) => paneOf(number) === pane).sort((a, b) => a - b);

  /* Scrolls a pane to some lines. scrollIntoView would move the page as well. */
  function reveal(list, first, last, { centre }) {
    const top = first.offsetTop;
    const height = last.offsetTop + last.offsetHeight - top;
    const spare = Math.max(0, list.clientHeight - height);
    const nearest = Math.min(top, Math.max(top - spare, list.scrollTop));
    list.scrollTop = centre ? top - spare / 2 : nearest;
  }

  /* Hides the lines between a pane's lit ones, if those do not all fit in it. */
  function fold(pane, here) {
    const [first, last] = [lines[here[0]], lines[here.at(-1)]];
    if (last.offsetTop + last.offsetHeight - first.offsetTop <= pane.list.clientHeight) return;
    for (let number = here[0] + 1; number <= here.at(-1); number++) {
      if (!lit.has(number)) lines[number].classList.add("optrail-folded");
      else if (!lit.has(number - 1)) lines[number].dataset.skipped = "";
    }
  }

  function unfold() {
    all(".optrail-folded").forEach((line) => line.classList.remove("optrail-folded"));
    all("[data-skipped]").forEach((line) => delete line.dataset.skipped);
  }

  function showControls() {
    const [active, applied] = [chosenOptions(), appliedOptions()];
    const words = chosen === undefined ? [] : [`a line of ${paneOf(chosen).title}`];
    for (const control of all("[data-chooser]")) {
      const name = control.dataset.chooser;
      const value = active.includes(name) ? choice.get(name) : "";
      if (control.matches("select")) control.value = value;
      for (const button of control.querySelectorAll("button")) {
        button.setAttribute("aria-pressed", button.value === value);
      }
      const option = control.querySelector(":checked, [aria-pressed=true]");
      if (applied.includes(name)) words.push(`${name} ${option.textContent}`);
    }
    const reached = panes.filter((pane) => litIn(pane).length).map((pane) => pane.title);
    status.textContent = lit.size
      ? `Chosen: ${words.join(", ")}. Lit in ${reached.join(", ")}.`
      : "Nothing is chosen.";
  }

  function moveCursor(number) {
    lines[cursor]?.removeAttribute("aria-selected");
    panes.forEach((pane) => pane.list.removeAttribute("aria-activedescendant"));
    cursor = number;
    const line = lines[number];
    if (!line) return;
    line.id = `${idPrefix}-${number}`;
    line.setAttribute("aria-selected", "true");
    line.parentNode.setAttribute("aria-activedescendant", line.id);
    reveal(line.parentNode, line, line, { centre: false });
  }

  function show() {
    lit.forEach((number) => lines[number].classList.remove("optrail-lit"));
    chosen = chosenLine();
    /* A line that was clicked stays under the pointer while its pane unfolds. */
    const inPane = (line) => line.offsetTop - line.parentNode.scrollTop;
    const before = lines[chosen]?.offsetParent ? inPane(lines[chosen]) : undefined;
    unfold();
    lit = linesToLight();
    lit.forEach((number) => lines[number].classList.add("optrail-lit"));
    view.classList.toggle("optrail-brief", brief.checked && lit.size > 0);
    for (const pane of panes) {
      const here = litIn(pane);
      const size = pane.size.toLocaleString("en");
      pane.count.textContent = lit.size ? `${here.length.toLocaleString("en")} of ${size}` : size;
    }
    showControls();
    for (const pane of panes) {
      const here = litIn(pane);
      if (paneOf(chosen) === pane) {
        if (before !== undefined) pane.list.scrollTop += inPane(lines[chosen]) - before;
      } else if (here.length) {
        fold(pane, here);
        reveal(pane.list, lines[here[0]], lines[here.at(-1)], { centre: true });
      }
    }
    moveCursor(chosen);
  }

  function choose(next) {
    choice = new URLSearchParams(next);
    show();
    writeAddress();
  }

  /* Each chooser keeps its option, unless the line belongs only to other options. */
  function chooseLine(number) {
    const pane = paneOf(number);
    const next = { ...Object.fromEntries(choice), line: `${pane.key}-${number - pane.first}` };
    const trail = trailOf(number);
    for (const name of Object.keys(sets)) {
      const options = optionsOn(trail, name);
      if (options.length === 1) next[name] = options[0];
      else if (options.length && !options.includes(next[name])) next[name] = "";
    }
    choose(next);
  }

  function chooseOption(name, value) {
    choose({ ...Object.fromEntries(choice), line: "", [name]: value });
  }

  /* Focuses the first of these panes that has a lit line, or else just the first. */
  function focusNext(candidates) {
    const next = candidates.find((pane) => litIn(pane).length) || candidates[0];
    next?.list.focus();
  }

  function moveWithin(pane, distance) {
    const here = litIn(pane);
    const isBrief = view.classList.contains("optrail-brief");
    const shown = isBrief ? here : Array.from({ length: pane.size }, (_, n) => pane.first + n);
    const at = shown.indexOf(cursor);
    /* A pane is entered at its first lit line, except by Home and End. */
    const isEntering = at < 0 && isFinite(distance);
    const wanted = isEntering ? shown.indexOf(here[0]) : at + distance;
    const number = shown[Math.max(0, Math.min(shown.length - 1, wanted))];
    if (number === undefined) return;
    /* Choosing each line in passing would hide the others. */
    if (isBrief && distance !== 0) moveCursor(number);
    else chooseLine(number);
  }

  /* How many lines each key moves by. */
  const distances = {
    ArrowUp: -1, ArrowDown: 1, PageUp: -8, PageDown: 8,
    Home: -Infinity, End: Infinity, Enter: 0, " ": 0,
  };

  function onKey(pane, event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const at = panes.indexOf(pane);
    if (event.key === "Escape") {
      choose({});
    } else if (event.key === "ArrowRight") {
      focusNext(panes.slice(at + 1));
    } else if (event.key === "ArrowLeft") {
      focusNext(panes.slice(0, at).reverse());
    } else if (Object.hasOwn(distances, event.key)) {
      moveWithin(pane, distances[event.key]);
    } else {
      return;
    }
    event.preventDefault();
  }

  for (const pane of panes) {
    pane.count.className = "optrail-count";
    pane.list.setAttribute("role", "listbox");
    pane.list.addEventListener("keydown", (event) => onKey(pane, event));
    pane.list.addEventListener("click", ({ target }) => {
      const line = target.closest("pre > span");
      /* Dragging over text selects it for copying, and chooses nothing. */
      if (line && getSelection().isCollapsed) chooseLine(numbers.get(line));
    });
  }
  lines.forEach((line) => line.setAttribute("role", "option"));
  for (const menu of all("select")) {
    menu.addEventListener("change", () => chooseOption(menu.dataset.chooser, menu.value));
  }
  for (const button of all("[aria-pressed]")) {
    button.addEventListener("click", () => chooseOption(button.parentNode.dataset.chooser, button.value));
  }
  brief.addEventListener("change", () => choose(choice));
  all(".optrail-clear")[0].addEventListener("click", () => choose({}));
  all("[hidden]").forEach((part) => (part.hidden = false));
  readAddress();
  show();
  /* A notebook may run this before the view has its size. */
  const untilSized = new ResizeObserver(() => {
    if (view.offsetWidth === 0) return;
    untilSized.disconnect();
    show();
  });
  untilSized.observe(view);
});
