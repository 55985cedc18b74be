// Keyboard shortcuts.

const PAGE_STEP = 10;
const ARROW_KEY_CONTROLS = "select, [type=range]";
const GLOBAL_SELECTION_OFFSETS = { n: 1, p: -1 };
const LIST_SELECTION_OFFSETS = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: PAGE_STEP,
  PageUp: -PAGE_STEP,
  Home: -Infinity,
  End: Infinity,
};
// The directions are those of the slider: up moves toward the vertex.
const SLICE_OFFSETS = {
  ArrowRight: 1,
  ArrowLeft: -1,
  ArrowUp: 1,
  ArrowDown: -1,
  PageUp: PAGE_STEP,
  PageDown: -PAGE_STEP,
  Home: -Infinity,
  End: Infinity,
};

/** Run the shortcut for `key` while `target` has the focus, and return whether there is one. */
function runShortcut(key, target) {
  const hasSlices = "slices" in displayedInput;
  if (key === "/") {
    getElement("search").focus();
  } else if (key === "o") {
    if (hasSlices) updateViewState({ isOverlayVisible: !displayedInput.viewState.isOverlayVisible });
  } else if (key in GLOBAL_SELECTION_OFFSETS) {
    moveSelection(GLOBAL_SELECTION_OFFSETS[key]);
  } else if (key in LIST_SELECTION_OFFSETS && target === getElement("input-list")) {
    moveSelection(LIST_SELECTION_OFFSETS[key]);
  } else if (key in SLICE_OFFSETS && hasSlices && displayedInput.slice_count > 1 && !target.matches(ARROW_KEY_CONTROLS)) {
    moveSlice(SLICE_OFFSETS[key]);
  } else {
    return false;
  }
  return true;
}

/** Dispatch a key press, unless it belongs to the browser or is typed into the search box. */
function handleKeyDown(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!displayedInput || hasModifier) return;
  if (event.target === getElement("search")) {
    if (event.key === "Enter" || event.key === "ArrowDown") {
      getElement("input-list").focus();
      event.preventDefault();
    }
    return;
  }
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (runShortcut(key, event.target)) {
    hasUserInteracted = true;
    event.preventDefault();
  }
}
