// Adds to Sphinx's search the pages with a text that holds every word typed, anywhere in it.
// Sphinx alone skips numbers and words such as "with", and finds no word in a script that has no spaces.
const alsoSearch = ({ pages, texts }) => {
  if (typeof Search === "undefined") return; // The theme has a search of its own.
  const fold = (text) => text.normalize("NFKC").toLowerCase();
  const stem = (word) => (/^[a-z]{5,}$/.test(word) ? new Stemmer().stemWord(word) : word);

  const hits = () => {
    const query = new URLSearchParams(location.search).get("q");
    const words = fold(query).match(/[^\s"]+/g) ?? [];
    const forms = words.map((word) => [word, stem(word)]);
    const found = new Set();
    for (const [text, numbers] of texts) {
      const folded = fold(text);
      if (words.length && forms.every((ofWord) => ofWord.some((form) => folded.includes(form)))) {
        for (const number of numbers) found.add(pages[number]);
      }
    }
    // A test may have failed in hundreds of runs, so runs come last.
    const score = (page) => (page.includes("/run-") ? 0 : Scorer.term);
    return [...found].map(([page, title]) => [page, title, "", null, score(page), page, "text"]);
  };

  const ofSphinx = Search.performTermsSearch;
  Search.performTermsSearch = (...terms) => {
    const own = ofSphinx(...terms);
    return [...own, ...hits().filter(([page]) => !own.some(([other]) => other === page))];
  };
};
