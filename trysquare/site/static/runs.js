// The runs that a count names in its link (see counts.py), stepping through a list's runs, and "Expand all".
// It comes before trysquare.js, whose filters then see only those runs.
document.addEventListener("DOMContentLoaded", () => {
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const idsIn = (fields, name) => (fields.get(name) ?? "").split(",").filter(Boolean);
  const fragment = (fields) => `#${String(new URLSearchParams(fields)).replaceAll("%2C", ",")}`;
  const fieldsHere = () => new URLSearchParams(location.hash.slice(1));
  const pageOf = (run) => `run-${encodeURIComponent(run)}.html`;
  const inWords = (runs) => `${runs.length} run${runs.length === 1 ? "" : "s"}`;

  // A count such as 3/4 opens on its three, and offers the other one and all four. 0/4 opens on the four.
  const keepCounted = (list, links, fields) => {
    const [runs, others] = [idsIn(fields, "runs"), idsIn(fields, "others")];
    const parts = { runs, others, all: [...runs, ...others] };
    const asked = fields.get("show") ?? "runs";
    const shown = Object.hasOwn(parts, asked) && parts[asked].length ? asked : "all";
    const missing = new Set(parts[shown]);
    for (const link of links) {
      if (!missing.delete(link.textContent)) link.closest("tr").remove();
    }

    const size = others.length ? `${runs.length} of ${inWords(parts.all)}` : inWords(runs);
    const caption = element("p", { id: "counted" });
    caption.append(element("b", { textContent: fields.get("about") }), `: ${size}.`);
    if (missing.size) caption.append(` The matrix no longer has ${missing.size} of them.`);
    const choices = element("nav", { className: "steps", ariaLabel: "Which runs are listed" });
    if (runs.length && others.length) {
      const labels = { runs: `These ${runs.length}`, others: `The other ${others.length}`, all: `All ${parts.all.length}` };
      for (const [show, textContent] of Object.entries(labels)) {
        const href = fragment({ ...Object.fromEntries(fields), show });
        choices.append(element("a", { href, textContent, ariaCurrent: show === shown ? "page" : null }));
      }
    }
    choices.append(element("a", { href: "#runs", textContent: "Every run of the matrix" }));
    list.parentNode.before(caption, choices);
    caption.scrollIntoView({ block: "center" });
  };

  const setUpList = (list) => {
    const linksNow = () => [...list.querySelectorAll("tbody a.id")];
    const opened = location.hash;
    const isCounted = fieldsHere().has("about");
    if (isCounted) keepCounted(list, linksNow(), fieldsHere());
    addEventListener("hashchange", () => (isCounted || fieldsHere().has("about")) && location.reload());

    // A run's link takes the list along as the reader has filtered and sorted it, however it is then opened.
    const takeListAlong = ({ target }) => {
      if (!target.matches("tbody a.id")) return;
      const steps = linksNow().filter((link) => !link.closest("[hidden]")).map((link) => link.textContent);
      const isAsBuilt = !isCounted && !location.search && !list.querySelector("[aria-sort]");
      const about = fieldsHere().get("show") ? "" : (fieldsHere().get("about") ?? "");
      const fields = { about, steps, filter: location.search, list: isCounted ? opened : "" };
      target.hash = isAsBuilt ? "" : fragment(fields);
    };
    for (const event of ["pointerdown", "click"]) list.addEventListener(event, takeListAlong);
  };

  const setUpSteps = (nav) => {
    const hash = fieldsHere().has("steps") ? location.hash : (history.state?.steps ?? "");
    const fields = new URLSearchParams(hash.slice(1));
    const steps = idsIn(fields, "steps");
    const place = steps.indexOf(nav.dataset.run);
    if (place < 0) return;
    // A jump within the page replaces the fragment, and the list must outlive that and a reload.
    addEventListener("hashchange", () => history.replaceState({ steps: hash }, ""));

    const back = element("a", { href: nav.dataset.list, textContent: `${place + 1} of ${steps.length}` });
    back.search = fields.get("filter") ?? "";
    back.hash = fields.get("list") || "runs";
    back.title = fields.get("about") || "Back to the list";
    const step = (rel, textContent, run) => (run ? [element("a", { rel, textContent, href: pageOf(run) + hash })] : []);
    for (const link of nav.querySelectorAll("[rel]")) link.remove();
    nav.append(...step("prev", "← Previous", steps[place - 1]), back, ...step("next", "Next →", steps[place + 1]));
  };

  const addExpandAll = (place) => {
    const folds = document.querySelectorAll(place.dataset.expands);
    const button = element("button", { type: "button", textContent: "Expand all" });
    button.addEventListener("click", () => {
      const open = button.textContent === "Expand all";
      for (const fold of folds) fold.open = open;
      button.textContent = open ? "Collapse all" : "Expand all";
    });
    if (folds.length) place.prepend(button);
  };

  document.querySelectorAll(".ts [data-expands]").forEach(addExpandAll);
  document.querySelectorAll(".ts table.runs").forEach(setUpList);
  document.querySelectorAll(".ts .steps[data-run]").forEach(setUpSteps);
});
