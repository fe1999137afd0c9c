// The page is complete without this script, which adds filtering, searching, sorting and copying.
const COPY_FEEDBACK_MILLISECONDS = 2000;
// Unicode does not decompose these letters, but a query without accents spells them so.
const LETTER_SPELLINGS = { Ø: "O", Ł: "L", Đ: "D", Ħ: "H", Æ: "AE", Œ: "OE" };

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const cards = queryAll(".finding");
const controls = document.querySelector(".controls");
const search = document.getElementById("search");
const sort = document.getElementById("sort");
const severityBoxes = queryAll(".controls [type=checkbox]");

const compareByText = (key) => (a, b) => a.dataset[key].localeCompare(b.dataset[key]);
const comparators = {
  number: (a, b) => a.dataset.number - b.dataset.number,
  rows: (a, b) => b.dataset.rows - a.dataset.rows,
  rule: compareByText("rule"),
  path: compareByText("path"),
};

// Removes case, accents and invisible formatting characters, and replaces a no-break space with a space.
function normalizeText(text) {
  const letters = text.normalize("NFKD").toUpperCase().replace(/[\p{M}\p{Cf}]/gu, "");
  return letters.replace(/[^\0-\x7f]/g, (letter) => LETTER_SPELLINGS[letter] ?? letter);
}

// The advice is the same for all of a rule's findings, so it would match too much.
const getSearchText = (card) =>
  normalizeText(queryAll("header, .evidence", card).map((element) => element.textContent).join(" "));
const searchTexts = new Map(cards.map((card) => [card, getSearchText(card)]));

// Opens each collapsed list that holds a term which `card` does not show otherwise.
function revealMatches(card, terms) {
  const lists = queryAll("details.more:not([open])", card);
  const collapsedTexts = lists.map((list) => normalizeText(list.textContent));
  const shownText = collapsedTexts.reduce((text, collapsed) => text.replace(collapsed, " "), searchTexts.get(card));
  const hiddenTerms = terms.filter((term) => !shownText.includes(term));
  for (const [index, list] of lists.entries()) {
    list.open = hiddenTerms.some((term) => collapsedTexts[index].includes(term));
  }
}

// The controls hold the only state, and every change of the list goes through this function.
function applyControls() {
  const terms = normalizeText(search.value).split(/\s+/).filter(Boolean);
  const hiddenSeverities = severityBoxes.filter((box) => !box.checked).map((box) => box.value);
  for (const card of cards) {
    const isMatch = terms.every((term) => searchTexts.get(card).includes(term));
    card.hidden = !isMatch || hiddenSeverities.includes(card.dataset.severity);
    if (!card.hidden && terms.length) revealMatches(card, terms);
  }
  const container = document.getElementById("cards");
  const sortedCards = cards.toSorted(comparators[sort.value]);
  // Moving a card takes the focus from it.
  if (sortedCards.some((card, index) => card !== container.children[index])) container.append(...sortedCards);
  const visibleCount = cards.filter((card) => !card.hidden).length;
  const isFiltered = visibleCount < cards.length;
  document.getElementById("filter-status").textContent = isFiltered ? `Showing ${visibleCount} of ${cards.length}` : "";
  document.getElementById("show-all").hidden = !isFiltered;
}

// Clears the search, and shows the findings of `severity`, or every finding for "all".
function setFilter(severity) {
  search.value = "";
  for (const box of severityBoxes) box.checked = severity === "all" || box.value === severity;
  applyControls();
}

if (controls) {
  controls.hidden = false;
  controls.addEventListener("input", applyControls);
  document.getElementById("show-all").addEventListener("click", () => {
    setFilter("all");
    document.getElementById("findings").focus();
  });
  // On Back and Forward the browser restores the controls with no input event, and may do so after these events.
  for (const type of ["pageshow", "popstate"]) addEventListener(type, () => setTimeout(applyControls));
}

for (const button of queryAll(".copy")) {
  const label = button.textContent;
  let resetTimer;
  const resetLabel = () => {
    clearTimeout(resetTimer);
    button.textContent = label;
  };
  button.hidden = false;
  button.setAttribute("aria-live", "polite");
  button.addEventListener("blur", resetLabel);
  button.addEventListener("click", async () => {
    const snippet = button.previousElementSibling;
    resetLabel();
    try {
      await navigator.clipboard.writeText(snippet.textContent);
      button.textContent = "Copied";
      resetTimer = setTimeout(resetLabel, COPY_FEEDBACK_MILLISECONDS);
    } catch {
      // A notebook's iframe may lack permission to write to the clipboard.
      getSelection().selectAllChildren(snippet);
      button.textContent = "Selected: now copy it";
    }
  });
}

for (const link of queryAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    const target = document.querySelector(link.getAttribute("href"));
    if (controls && (link.dataset.filter || target.hidden)) setFilter(link.dataset.filter ?? "all");
    // In a notebook's iframe, following the link would load the notebook itself there.
    if (location.href === "about:srcdoc") {
      event.preventDefault();
      target.focus();
      target.scrollIntoView();
    }
  });
}
