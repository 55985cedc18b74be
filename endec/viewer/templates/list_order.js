// The sort orders and the filter of the input list.

const NAME_COLLATOR = new Intl.Collator(undefined, { numeric: true });
const ASCENDING = 1;
const DESCENDING = -1;

/** Compare two numbers in `direction`. Null comes last in both directions. */
function compareOptionalNumbers(a, b, direction) {
  if (a === null || b === null) return (a === null) - (b === null);
  return direction * (a - b);
}

/** Compare two inputs by name, with numbers in numeric order. */
function compareByName(a, b) {
  return NAME_COLLATOR.compare(a.name, b.name);
}

/** Compare two inputs by severity, descending tumor probability and descending confidence. */
function compareByFinding(a, b) {
  return (
    a.sort_rank - b.sort_rank ||
    b.tumor_percentage - a.tumor_percentage ||
    compareOptionalNumbers(a.confidence, b.confidence, DESCENDING)
  );
}

const COMPARATORS = {
  finding: compareByFinding,
  name: compareByName,
  confidence: (a, b) => compareOptionalNumbers(a.confidence, b.confidence, ASCENDING),
  "confidence-descending": (a, b) => compareOptionalNumbers(a.confidence, b.confidence, DESCENDING),
};

/** Return `unsortedInputs` in the order `sortKey`, which is a key of COMPARATORS. Ties are sorted by name. */
function sortInputs(unsortedInputs, sortKey) {
  return unsortedInputs.toSorted((a, b) => COMPARATORS[sortKey](a, b) || compareByName(a, b));
}

/** Convert `text` to the form in which it is searched. macOS decomposes the accented letters of file names. */
function normalizeSearchText(text) {
  return text.normalize().toLowerCase();
}

/** Create a predicate for the inputs that have `severity`, unless it is null, and contain each word of `query`. */
function createInputFilter(severity, query) {
  const words = normalizeSearchText(query).split(/\s+/);
  return (input) =>
    (severity === null || input.severity === severity) && words.every((word) => input.searchText.includes(word));
}
