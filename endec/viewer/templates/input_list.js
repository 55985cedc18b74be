// The list of inputs: adding, filtering, selecting and removing them.

const MIN_LONG_LIST_LENGTH = 200;

const inputs = new Map(); // Each InputSummary by its ID, with its `listItem`, `searchText` and `viewState`.
let nextInputId = 0;
let listedInputs = []; // The inputs that pass the filter, in the order of the list.
let selectedInput = null;
let severityFilter = null;
let hasUserInteracted = false; // While this is false, new results change the selection.

/** Create the list item that selects `input`. */
function createListItem(input) {
  const listItem = createElement(
    "li",
    createElement("strong", input.headline),
    createElement("span", input.name),
    createElement("small", input.probability_summary),
  );
  listItem.id = `input-${input.id}`;
  listItem.className = input.severity;
  listItem.role = "option";
  listItem.addEventListener("click", () => {
    hasUserInteracted = true;
    selectInput(input);
  });
  return listItem;
}

/** Add `input`, an InputSummary, to `inputs`. */
function addInput(input) {
  input.listItem = createListItem(input);
  input.searchText = normalizeSearchText(`${input.name} ${input.headline} ${input.tumor_type}`);
  input.viewState = null;
  inputs.set(input.id, input);
  nextInputId = input.id + 1;
}

/** Apply the additions and removals of `state`, a SessionState, to the list. */
function applySessionState(state) {
  getElement("skipped").hidden = !state.skipped_summary;
  getElement("skipped-summary").textContent = state.skipped_summary;
  setListItems("skipped-files", state.skipped_files);

  const previousIndex = listedInputs.indexOf(selectedInput);
  state.inputs.forEach(addInput);
  const removedIds = state.removed_ids.filter((id) => inputs.has(id));
  for (const id of removedIds) inputs.delete(id);
  if (state.inputs.length === 0 && removedIds.length === 0) return;

  updateCounts();
  updateList();
  if (!hasUserInteracted) selectInput(listedInputs.find((input) => input.id >= state.batch_start_id));
  selectListedInput(previousIndex);
}

/** Update the total, the count on each filter button, and the controls that depend on them. */
function updateCounts() {
  const allInputs = [...inputs.values()];
  document.body.classList.toggle("empty", inputs.size === 0);
  getElement("input-count").textContent = formatCount(inputs.size, "scan");
  document.querySelector("[data-file='volumes.csv']").hidden = !allInputs.some((input) => input.slice_count > 1);
  for (const button of getElement("status-counts").children) {
    const count = allInputs.filter((input) => input.severity === button.value).length;
    button.textContent = `${count.toLocaleString("en")} ${button.dataset.label}`;
    button.hidden = count === 0;
  }
}

/** Fill the list with the inputs that pass the filter, in the selected order. */
function updateList() {
  const query = getElement("search").value;
  const matchingInputs = [...inputs.values()].filter(createInputFilter(severityFilter, query));
  listedInputs = sortInputs(matchingInputs, getElement("sort").value);
  const fragment = document.createDocumentFragment(); // A long list would exceed the limit on spread arguments.
  for (const input of listedInputs) fragment.append(input.listItem);
  getElement("input-list").classList.toggle("long", listedInputs.length >= MIN_LONG_LIST_LENGTH);
  getElement("input-list").replaceChildren(fragment);

  for (const button of getElement("status-counts").children) {
    button.ariaPressed = String(button.value === severityFilter);
  }
  getElement("filter-status").hidden = severityFilter === null && !query;
  getElement("match-count").textContent =
    `Showing ${listedInputs.length.toLocaleString("en")} of ${formatCount(inputs.size, "scan")}.`;
}

/** Select the input at `fallbackIndex` if the selected one is not listed. An empty list hides the view. */
function selectListedInput(fallbackIndex) {
  getElement("input-view").hidden = listedInputs.length === 0;
  if (!listedInputs.includes(selectedInput)) {
    selectInput(listedInputs[clampIndex(fallbackIndex, listedInputs.length)]);
  }
}

/** Update the list after the user has changed its order or its filter. */
function handleListOptionChange() {
  hasUserInteracted = true;
  updateList();
  getElement("input-list").scrollTop = 0;
  selectListedInput(0);
}

/** List all inputs again. */
function clearFilter() {
  severityFilter = null;
  getElement("search").value = "";
  handleListOptionChange();
}

/** Scroll the list, but not the page, until `listItem` is visible. */
function scrollToListItem(listItem) {
  const list = getElement("input-list");
  const minScrollTop = listItem.offsetTop + listItem.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(listItem.offsetTop, Math.max(list.scrollTop, minScrollTop));
}

/** Load the InputDetails of `input`. After a failure they only explain it, so that no other input's image remains. */
async function loadDetails(input) {
  try {
    return await loadResource(`inputs/${input.id}`);
  } catch (error) {
    showError(error);
    return { explanation: "The images of this scan could not be loaded." };
  }
}

/** Select `input`, if it is defined, and display it once its details have loaded. */
async function selectInput(input) {
  if (!input || input === selectedInput) return;
  selectedInput?.listItem.removeAttribute("aria-selected");
  selectedInput = input;
  input.listItem.ariaSelected = "true";
  getElement("input-list").setAttribute("aria-activedescendant", input.listItem.id);
  scrollToListItem(input.listItem);
  const details = await loadDetails(input);
  if (input !== selectedInput) return;
  if (details.slices) input.viewState ??= createViewState(details);
  showInput({ ...input, ...details });
}

/** Move the selection by `offset` items, up to either end of the list. */
function moveSelection(offset) {
  const index = clampIndex(listedInputs.indexOf(selectedInput) + offset, listedInputs.length);
  selectInput(listedInputs[index]);
}

/** Remove the displayed input from the server's session, and then from the list. */
async function removeDisplayedInput() {
  hasUserInteracted = true;
  try {
    await sendRequest(`inputs/${displayedInput.id}`, { method: "DELETE" });
  } finally {
    schedulePolling();
  }
}

/** Register the event listeners of the list. */
function initializeInputList() {
  getElement("sort").addEventListener("change", handleListOptionChange);
  getElement("search").addEventListener("input", handleListOptionChange);
  getElement("clear-filter").addEventListener("click", () => {
    clearFilter();
    getElement("input-list").focus();
  });
  getElement("remove-input")?.addEventListener("click", removeDisplayedInput);
  for (const button of getElement("status-counts").children) {
    button.addEventListener("click", () => {
      severityFilter = severityFilter === button.value ? null : button.value;
      handleListOptionChange();
    });
  }
}
