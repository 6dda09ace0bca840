document.addEventListener("DOMContentLoaded", () => {
  // Sphinx marks the words that were searched for, and throws on those in a drawing's tooltip.
  for (const text of document.querySelectorAll("svg :is(title, text)")) text.classList.add("nohighlight");
  // On a phone, Furo's menu would stay open over the section that it led to.
  for (const link of document.querySelectorAll(".ts-menu a")) {
    link.addEventListener("click", () => (document.getElementById("__navigation").checked = false));
  }
});

// Sorting and filtering for the tables, which read the same without it.
document.addEventListener("DOMContentLoaded", () => {
  const FILTER_FROM = 8;
  const CELL_PADDING = 6;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  // The numbers of a column that has some, and otherwise its texts. A cell that has none gives null.
  const keysOf = (cells) => {
    const texts = cells.map((cell) => cell.dataset.value ?? cell.textContent.trim());
    const numbers = texts.map((text) => (text === "" || isNaN(text) ? null : Number(text)));
    const isOfNames = cells.some((cell) => cell.matches("th, .name"));
    if (!isOfNames && numbers.some((number) => number !== null)) return numbers;
    return texts.map((text) => (text === "" || text === "-" ? null : text));
  };

  const sort = (table, header) => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cells = [...table.tBodies[0].rows].map((row) => row.cells[header.cellIndex]);
    const keys = keysOf(cells);
    const entries = cells.map((cell, at) => ({ row: cell.parentNode, key: keys[at], unit: cell.dataset.unit ?? "" }));
    entries.sort(({ key: a, unit: unitOfA }, { key: b, unit: unitOfB }) => {
      if (a === null || b === null) return (a === null) - (b === null);
      // Points and seconds do not compare, so each unit is sorted apart.
      if (unitOfA !== unitOfB) return collator.compare(unitOfA, unitOfB);
      return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
    });
    for (const { row } of entries) table.tBodies[0].append(row);
  };

  // A number is found as it is printed, "11 541", and as it is typed, "11541".
  const wordsOf = (cell) => `${cell.textContent} ${cell.textContent.replace(/(?<=\d) (?=\d)/g, "")}`;

  // All that a filter reads of a table's rows. A table of runs names its cell, task and metrics in attributes.
  const entriesOf = (table) => {
    const metrics = [...table.tHead.rows[0].cells].filter((header) => header.dataset.metric);
    return [...table.tBodies[0].rows].map((row) => {
      const { cell = "", task = "" } = row.dataset;
      const valueUnder = (header) => row.cells[header.cellIndex].textContent.replace(/[✓✗\s]/g, "");
      const values = new Map(metrics.map((header) => [header.dataset.metric, valueUnder(header)]));
      const text = [...row.cells].map(wordsOf).join(" ").toLowerCase();
      const tags = [...row.querySelectorAll(".tag")].map((tag) => tag.textContent);
      return { row, cell, task, values, acts: JSON.parse(row.dataset.acts ?? "[]"), text, tags };
    });
  };

  // A tag that denies a word does not hold it: "no worse" is not "worse".
  const holds = (entry, word) =>
    entry.text.includes(word) && !entry.tags.some((tag) => tag === `no ${word}` || tag === `not ${word}`);

  // What is typed, as a test of an entry. A metric's name, then a value, asks for that value of that metric.
  const typed = (query, entries) => {
    const wanted = query.trim().toLowerCase();
    // A whole name means that cell or task alone: "rule" is not "no rule".
    const isNamed = (entry) => [entry.cell, entry.task].some((name) => name && name.toLowerCase() === wanted);
    if (entries.some(isNamed)) return isNamed;
    const metrics = new Map([...(entries[0]?.values.keys() ?? [])].map((name) => [name.toLowerCase(), name]));
    const words = wanted.match(/(not? )?[^\s=:]+/g) ?? [];
    const tests = [];
    while (words.length) {
      const word = words.shift();
      if (!metrics.has(word)) {
        tests.push((entry) => holds(entry, word));
      } else if (/^(true|false|unjudged|-?[\d.]+)$/.test(words[0])) {
        const value = words.shift();
        tests.push((entry) => entry.values.get(metrics.get(word)) === value);
      }
    }
    return (entry) => tests.every((test) => test(entry));
  };

  // A menu of the labels that entries have. It is left out where there is no choice to make.
  const menu = (name, entries, labelsOf) => {
    const labels = [...new Set(entries.flatMap(labelsOf))].filter(Boolean);
    const narrows = labels.some((label) => entries.some((entry) => !labelsOf(entry).includes(label)));
    const control = element("select", { name, className: "filter", ariaLabel: `Filter by ${name}` });
    control.append(new Option(`Any ${name}`, ""), ...labels.map((label) => new Option(label, label)));
    const test = () => (entry) => !control.value || labelsOf(entry).includes(control.value);
    return narrows ? [{ control, test }] : [];
  };

  const outcomesOf = (entry) =>
    [...entry.values].filter(([, value]) => isNaN(value)).map(([metric, value]) => `${metric} ${value}`);

  // The filter is kept in the address, so that it can be shared and outlives Back.
  const addFilter = (table, name, noun) => {
    const entries = entriesOf(table);
    const label = "Filter rows";
    const box = element("input", { type: "search", name, className: "filter", placeholder: label, ariaLabel: label });
    const filters = [
      { control: box, test: () => typed(box.value, entries) },
      ...menu("cell", entries, (entry) => [entry.cell]),
      ...menu("task", entries, (entry) => [entry.task]),
      ...menu("metric", entries, outcomesOf),
      ...menu("act", entries, (entry) => entry.acts),
      ...menu("validity", entries, (entry) => [entry.row.dataset.validity]),
    ];
    const count = element("output", { className: "note" });

    const apply = () => {
      const tests = filters.map((filter) => filter.test());
      for (const entry of entries) entry.row.hidden = !tests.every((test) => test(entry));
      const shown = entries.filter((entry) => !entry.row.hidden).length;
      count.value = shown ? `${shown} of ${entries.length} ${noun}s` : `No ${noun} matches.`;
    };
    const save = () => {
      const address = new URL(location);
      for (const { control } of filters) {
        if (control.value) address.searchParams.set(control.name, control.value);
        else address.searchParams.delete(control.name);
      }
      history.replaceState(history.state, "", address);
    };
    const restore = () => {
      const saved = new URLSearchParams(location.search);
      for (const { control } of filters) {
        control.value = saved.get(control.name) ?? "";
        if (control.selectedIndex === -1) control.value = "";
      }
      apply();
    };

    const bar = element("div", { className: "filters", role: "search" });
    bar.append(...filters.map(({ control }) => Object.assign(control, { autocomplete: "off" })), count);
    bar.addEventListener("input", apply);
    bar.addEventListener("input", save);
    table.parentNode.before(bar);
    addEventListener("popstate", restore);
    restore();
  };

  // A column that is partly scrolled out of view is blurred, or "$0.03" would read as "$0.0".
  const blurCutColumns = (table) => {
    const [pinned, ...headers] = table.tHead.rows[0].cells;
    const start = pinned.getBoundingClientRect().right;
    const end = table.parentNode.getBoundingClientRect().right;
    const boxes = headers.map((header) => header.getBoundingClientRect());
    for (const [at, { left, right, width }] of boxes.entries()) {
      const crosses = (edge) => left + CELL_PADDING < edge && edge < right - CELL_PADDING;
      const isCut = width < end - start && (crosses(start) || crosses(end));
      if (isCut === headers[at].classList.contains("cut")) continue;
      for (const row of table.rows) row.cells[at + 1].classList.toggle("cut", isCut);
    }
  };

  for (const table of document.querySelectorAll(".ts .scroll > table.figures")) {
    const resizing = new ResizeObserver(() => blurCutColumns(table));
    resizing.observe(table);
    resizing.observe(table.parentNode);
    table.parentNode.addEventListener("scroll", () => blurCutColumns(table));
  }
  for (const [number, table] of document.querySelectorAll(".ts table.data").entries()) {
    for (const header of table.tHead.rows[0].cells) {
      const button = element("button", { type: "button", title: "Sort" });
      button.append(...header.childNodes);
      button.addEventListener("click", () => sort(table, header));
      header.append(button);
    }
    if (table.matches(".runs")) addFilter(table, "filter", "run");
    else if (table.tBodies[0].rows.length >= FILTER_FROM) addFilter(table, `filter-${number + 1}`, "row");
  }
});
