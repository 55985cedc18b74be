// The view of the selected input: its slices, overlays and probabilities.

const EXTREME_PERCENTAGES = { 0: "<1%", 100: ">99%" }; // The page never claims certainty.
const WHEEL_PIXELS_PER_LINE = 40;
const WHEEL_PIXELS_PER_SLICE = 30;

let displayedInput = null; // An InputSummary merged with its InputDetails.
let accumulatedWheelPixels = 0; // A touchpad sends many small deltas where a mouse wheel sends one.

/** Create the state of the view's controls for an input with `details`. Each input keeps its own. */
function createViewState(details) {
  return { sliceIndex: details.initial_slice_index, brightness: 1, contrast: 1, isOverlayVisible: true };
}

/** Display `input` as its view state describes. */
function showInput(input) {
  displayedInput = input;
  getElement("prediction").className = input.severity;
  getElement("headline").textContent = input.headline;
  getElement("input-name").textContent = input.name;
  getElement("explanation").textContent = input.explanation;
  getElement("tumor-size").textContent = input.tumor_size ?? "";
  getElement("next-step").textContent = input.next_step ?? "";

  const isReadable = "slices" in input;
  getElement("image-panel").hidden = !isReadable;
  getElement("sidebar").hidden = !isReadable;
  if (!isReadable) return;

  const isVolume = input.slice_count > 1;
  const [leftLabel, rightLabel] = input.orientation_labels ?? ["", ""];
  getElement("left-label").textContent = leftLabel;
  getElement("right-label").textContent = rightLabel;
  getElement("image-frame").style.setProperty("--aspect-ratio", input.aspect_ratio);
  getElement("slice-navigation").hidden = !isVolume;
  getElement("slice-slider").max = input.slice_count - 1;
  getElement("volume-summary").hidden = !isVolume || input.percentages.length === 0;
  getElement("input-path").textContent = input.path ? `Source: ${input.path}` : "";
  showProbabilities("volume-probabilities", input.percentages);
  showIsolatedSlices(input);
  setListItems("notes", input.notes);
  drawSliceChart(input);
  applyViewState();
  loadMissingOverlays(input);
}

/** Explain the slices of `input` that resemble a tumor but are not counted, with a button for each run of them. */
function showIsolatedSlices(input) {
  const runs = [];
  for (const index of input.isolated_slice_indices) {
    if (runs.at(-1)?.at(-1) === index - 1) runs.at(-1).push(index);
    else runs.push([index]);
  }
  const buttons = runs.map((run) => {
    const button = createElement("button", run.length === 1 ? `Slice ${run[0]}` : `Slices ${run[0]} to ${run.at(-1)}`);
    const mostProbableIndex = run.reduce((a, b) =>
      input.slices[b].tumor_probability > input.slices[a].tumor_probability ? b : a,
    );
    button.addEventListener("click", () => showSlice(mostProbableIndex));
    return button;
  });
  getElement("isolated-slices").hidden = runs.length === 0;
  getElement("isolated-slices").open = input.severity !== "finding";
  getElement("isolated-slice-count").textContent =
    `Not counted: ${formatCount(input.isolated_slice_indices.length, "slice")}`;
  getElement("isolated-slice-buttons").replaceChildren(...buttons);
}

/** Draw one bar for each slice of `input`. The bars of one severity form one SVG path. */
function drawSliceChart(input) {
  const chart = getElement("slice-chart");
  getElement("chart-title").textContent = input.chart_title;
  chart.setAttribute("viewBox", `0 0 ${input.slice_count} 1`);
  for (const path of chart.querySelectorAll("path")) {
    const bars = input.slices.map((slice, index) => {
      const severity = input.severity === "unfamiliar" ? input.severity : slice.severity;
      return path.classList.contains(severity) ? `M${index} 1h1v${-slice.tumor_probability}h-1z` : "";
    });
    path.setAttribute("d", bars.join(""));
  }
}

/** Fill the description list `listId` with one bar for each of the class `percentages`. */
function showProbabilities(listId, percentages) {
  const rows = displayedInput.class_names.map((className, index) => {
    const text = EXTREME_PERCENTAGES[percentages[index]] ?? `${percentages[index]}%`;
    const row = createElement("div", createElement("dt", className), createElement("dd", text));
    row.style.setProperty("--probability", `${percentages[index]}%`);
    return row;
  });
  getElement(listId).replaceChildren(...rows);
}

/** Display the slice at `requestedIndex`, or the nearest one that exists. */
function showSlice(requestedIndex) {
  if (!displayedInput?.slices) return;
  const sliceIndex = clampIndex(requestedIndex, displayedInput.slice_count);
  displayedInput.viewState.sliceIndex = sliceIndex;
  const slice = displayedInput.slices[sliceIndex];
  const isVolume = displayedInput.slice_count > 1;
  const sliceLabel = isVolume ? `Slice ${sliceIndex} (0 to ${displayedInput.slice_count - 1})` : "";
  getElement("image").src = slice.image_url;
  getElement("image").alt = `${displayedInput.name} ${sliceLabel}`;
  getElement("overlay").hidden = !(displayedInput.viewState.isOverlayVisible && slice.overlay_url);
  if (slice.overlay_url) getElement("overlay").src = slice.overlay_url;
  getElement("slice-label").textContent = sliceLabel;
  getElement("slice-slider").value = sliceIndex;
  getElement("slice-slider").ariaValueText = `${sliceLabel}. ${slice.headline}`;
  getElement("chart-cursor").setAttribute("x", sliceIndex);
  getElement("slice-headline").textContent = isVolume ? `This slice: ${slice.headline}` : "Probabilities";
  getElement("slice-headline").className = isVolume ? slice.severity : "";
  getElement("slice-summary").hidden = displayedInput.severity === "unfamiliar";
  showProbabilities("slice-probabilities", slice.percentages);
}

/** Move by `offset` slices, up to either end of the volume. */
function moveSlice(offset) {
  showSlice(displayedInput.viewState.sliceIndex + offset);
}

/** Return the index of the slice without an overlay that is nearest to the displayed one, or null. */
function findNearestMissingOverlay(input) {
  const missingIndices = [...input.slices.keys()].filter((index) => input.slices[index].overlay_url === null);
  if (missingIndices.length === 0) return null;
  const { sliceIndex } = input.viewState;
  return missingIndices.reduce((a, b) => (Math.abs(b - sliceIndex) < Math.abs(a - sliceIndex) ? b : a));
}

/** Request the heatmaps of `input` while it is displayed. They are slower than predictions, and so computed lazily. */
async function loadMissingOverlays(input) {
  while (input === displayedInput) {
    const index = findNearestMissingOverlay(input);
    if (index === null) return;
    input.slices[index].overlay_url = await loadResource(`inputs/${input.id}/overlays/${index}`);
    if (input === displayedInput && index === input.viewState.sliceIndex) showSlice(index);
  }
}

/** Apply the view state of the displayed input to the controls and the image. */
function applyViewState() {
  const { sliceIndex, brightness, contrast, isOverlayVisible } = displayedInput.viewState;
  getElement("brightness").value = brightness;
  getElement("contrast").value = contrast;
  getElement("overlay-toggle").checked = isOverlayVisible;
  getElement("image").style.filter = `brightness(${displayedInput.brightness_gain * brightness}) contrast(${contrast})`;
  showSlice(sliceIndex);
}

/** Apply `changes` to the view state of the displayed input. */
function updateViewState(changes) {
  Object.assign(displayedInput.viewState, changes);
  applyViewState();
}

/** Display the slice under a pressed pointer on the chart. */
function handleChartPointer(event) {
  if (!event.buttons) return;
  const bounds = getElement("slice-chart").getBoundingClientRect();
  showSlice(Math.floor((displayedInput.slice_count * (event.clientX - bounds.left)) / bounds.width));
}

/** Step through the slices of a volume. With Ctrl, the browser zooms as usual. */
function handleWheel(event) {
  if (displayedInput.slice_count < 2 || event.ctrlKey) return;
  event.preventDefault();
  hasUserInteracted = true;
  const pixelsPerUnit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_PIXELS_PER_LINE;
  accumulatedWheelPixels += event.deltaY * pixelsPerUnit;
  if (Math.abs(accumulatedWheelPixels) < WHEEL_PIXELS_PER_SLICE) return;
  moveSlice(-Math.sign(accumulatedWheelPixels)); // Scrolling up has the direction of the up arrow key.
  accumulatedWheelPixels = 0;
}

/** Register the event listeners of the view's controls. */
function initializeSliceView() {
  getElement("slice-slider").addEventListener("input", (event) => showSlice(event.target.valueAsNumber));
  getElement("overlay-toggle").addEventListener("change", (event) =>
    updateViewState({ isOverlayVisible: event.target.checked }),
  );
  for (const name of ["brightness", "contrast"]) {
    getElement(name).addEventListener("input", (event) => updateViewState({ [name]: event.target.valueAsNumber }));
  }
  getElement("reset-view").addEventListener("click", () => updateViewState(createViewState(displayedInput)));
  getElement("slice-chart").addEventListener("pointerdown", handleChartPointer);
  getElement("slice-chart").addEventListener("pointermove", handleChartPointer);
  getElement("viewport").addEventListener("wheel", handleWheel, { passive: false });
  for (const eventType of ["pointerdown", "input"]) {
    getElement("input-view").addEventListener(eventType, () => {
      hasUserInteracted = true;
    });
  }
}
