// Reads any spelling of an operator, for the catalogue and for the search. It follows
// opnames.py and spellings.py, and a test holds it to them.
function overloadIndex(names, rules) {
  const aliases = new Map(Object.entries(rules.aliases));
  const entries = names.map((name) => {
    const [family, overload] = name.split(".");
    return { name, family: family.toLowerCase(), overload };
  });

  function typed(query) {
    const name = new RegExp(rules.typed, "i").exec(query)?.[1] ?? "";
    for (const [home, pattern] of Object.entries(rules.homes)) {
      const prefix = new RegExp(pattern, "i").exec(name);
      if (prefix) return [home, name.slice(prefix[0].length)];
    }
    return ["", name];
  }

  function readings(query) {
    const found = rules.inText.flatMap(([pattern, anyCase]) =>
      [...query.matchAll(new RegExp(pattern, anyCase ? "gi" : "g"))]);
    const inAten = found.filter((match) => match[1].toLowerCase() === "aten");
    if (found.length) return inAten.map((match) => match.slice(2).filter(Boolean).join("."));
    const bare = typed(query)[1];
    return bare ? [bare, bare.replaceAll(".", "_")] : [];
  }

  function named(reading) {
    const [family, ...rest] = reading.split(".");
    const wanted = family.toLowerCase();
    const squashed = (name) => name.replace(/(?<=.)_(?=.)/g, "");
    let found = entries.filter((entry) => entry.family === wanted);
    if (!found.length) found = entries.filter((entry) => squashed(entry.family) === wanted);
    if (!rest.length) return found;
    const overload = rest.join(".");
    const exact = found.filter((entry) => entry.overload === overload);
    if (exact.length) return exact;
    return found.filter((entry) => entry.overload.toLowerCase() === overload.toLowerCase());
  }

  function exactMatches(query) {
    const [home, name] = typed(query).map((part) => part.toLowerCase());
    const namesOf = (found) => found.map((entry) => entry.name);
    const byAlias = (alias) => ({
      alias,
      names: namesOf(entries.filter((entry) => aliases.get(alias)?.includes(`aten::${entry.name}`))),
    });
    const attempts = [
      byAlias(home + name),
      ...readings(query).slice(0, 50).map((reading) => ({ names: namesOf(named(reading)) })),
      ...Object.keys(rules.homes).map((place) => byAlias(place + name)),
    ];
    return attempts.find(({ names }) => names.length);
  }

  function respelt(query) {
    const method = new RegExp(rules.methodCall).exec(query)?.[1];
    if (method) return [`Tensor.${method}`];
    const name = new RegExp(rules.words).exec(query)?.[1].replaceAll(" ", "_") ?? "";
    const cuts = [...name.matchAll(/_/g)].map(({ index }) => index).reverse();
    return [name, ...cuts.map((at) => `${name.slice(0, at)}.${name.slice(at + 1)}`)];
  }

  // The overloads that a query names, the spelling that found them, and the alias that
  // it is, if it is a Python name such as nn.BatchNorm1d.
  function lookUp(query) {
    for (const spelling of [query, ...respelt(query)]) {
      const found = exactMatches(spelling);
      if (found) return { ...found, spelling };
    }
    return { names: [], spelling: query };
  }

  return { lookUp, readings };
}
