// Sorting and filtering for the tables, which read the same without it.
document.addEventListener("DOMContentLoaded", () => {
  const FILTER_FROM = 8;
  const words = new Intl.Collator(undefined, { numeric: true });

  // A number where the cell has one, its text otherwise, and null where it has no value.
  const keyOf = (cell) => {
    const text = cell.dataset.value ?? cell.textContent.trim();
    return text === "" || text === "-" ? null : isNaN(text) || cell.tagName === "TH" ? text : Number(text);
  };

  const sort = (table, header) => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = [...table.tBodies[0].rows].map((row) => [keyOf(row.cells[header.cellIndex]), row]);
    keyed.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (typeof a === "number" && typeof b === "number" ? a - b : words.compare(a, b));
    });
    for (const [, row] of keyed) table.tBodies[0].append(row);
  };

  const addFilter = (tables, before) => {
    const input = Object.assign(document.createElement("input"), {
      type: "search",
      className: "filter",
      placeholder: "Filter rows",
      ariaLabel: "Filter rows",
    });
    input.addEventListener("input", () => {
      const wanted = input.value.toLowerCase().split(/\s+/);
      for (const row of tables.flatMap((table) => [...table.tBodies[0].rows])) {
        const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
        row.hidden = !wanted.every((word) => text.includes(word));
      }
    });
    before.before(input);
  };

  for (const table of document.querySelectorAll(".ts table.data")) {
    for (const header of table.tHead.rows[0].cells) {
      const button = Object.assign(document.createElement("button"), { type: "button", title: "Sort" });
      button.append(...header.childNodes);
      button.addEventListener("click", () => sort(table, header));
      header.append(button);
    }
    const isLong = table.tBodies[0].rows.length >= FILTER_FROM;
    if (isLong && !table.matches(".runs")) addFilter([table], table.parentNode);
  }
  // The runs have a table for each cell, and one filter for them all.
  for (const list of document.querySelectorAll(".ts .all-runs")) addFilter([...list.querySelectorAll("table")], list);
});
