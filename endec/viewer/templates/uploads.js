// Uploads, and polling for their results. A report uses none of this.

const CONCURRENT_UPLOAD_COUNT = 4;
const MIN_POLL_INTERVAL_MS = 150;
const POLL_INTERVAL_MS_PER_INPUT = 0.25; // Each poll sorts the list again, so a long list is polled less often.

let pollingChain = Promise.resolve(); // Serializes the polling loops, so that no input is added twice.
const openBatchPaths = new Set(); // The batches that are not submitted yet.
const pendingUploads = new Set(); // A promise for each upload in progress, which never rejects.

/** Add new results to the list until the worker is idle. */
async function pollUntilIdle() {
  while (true) {
    const state = await loadResource(`state?start_id=${nextInputId}`);
    applySessionState(state);
    setProgress(state.progress.message, state.progress.completed_count, state.progress.total_count);
    if (state.error_message) setErrorMessage(state.error_message);
    if (!state.progress.message) return;
    const intervalMs = MIN_POLL_INTERVAL_MS + POLL_INTERVAL_MS_PER_INPUT * inputs.size;
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

/** Start a polling loop after the current one has ended. */
function schedulePolling() {
  pollingChain = pollingChain.then(pollUntilIdle).catch(showError);
}

/** Send `uploads`, an array of { name, file }, to the batch at `batchPath`. A failure cancels the batch. */
async function sendFiles(batchPath, uploads) {
  const progressMessage = `Uploading ${formatCount(uploads.length, "file")}…`;
  const queue = uploads.toReversed();

  async function drainQueue() {
    while (queue.length > 0) {
      setProgress(progressMessage, uploads.length - queue.length, uploads.length);
      const { name, file } = queue.pop();
      await sendRequest(`${batchPath}?${new URLSearchParams({ name })}`, { method: "PUT", body: file });
    }
  }

  try {
    await Promise.all(Array.from({ length: CONCURRENT_UPLOAD_COUNT }, drainQueue));
  } catch (error) {
    queue.length = 0;
    await sendRequest(batchPath, { method: "DELETE" });
    throw error;
  }
}

/** Upload `uploads`, an array of { name, file }, as one batch, and poll for its results. */
async function uploadBatch(uploads) {
  if (uploads.length === 0) {
    setErrorMessage("The dropped items contain no files.");
    return;
  }
  setErrorMessage("");
  const byteCount = uploads.reduce((total, { file }) => total + file.size, 0);
  const response = await sendRequest(`uploads?bytes=${byteCount}`, { method: "POST" });
  const batchPath = `uploads/${await response.json()}`;
  openBatchPaths.add(batchPath);
  try {
    await sendFiles(batchPath, uploads);
    await sendRequest(batchPath, { method: "POST" });
  } finally {
    openBatchPaths.delete(batchPath);
  }
  clearFilter(); // A filter could hide the new inputs.
  hasUserInteracted = false;
  schedulePolling();
}

/** Start to upload `uploads`, an array of { name, file }, and track it in `pendingUploads`. */
function startUpload(uploads) {
  const pendingUpload = uploadBatch(uploads).catch(showError);
  pendingUploads.add(pendingUpload);
  pendingUpload.then(() => pendingUploads.delete(pendingUpload));
}

/** Make the server delete the files of all unfinished uploads. The requests outlive the page. */
function cancelOpenBatches() {
  for (const batchPath of openBatchPaths) fetch(batchPath, { method: "DELETE", keepalive: true });
}

/** Read all entries of `directoryEntry`. One call of `readEntries` returns only some of them. */
async function readDirectoryEntries(directoryEntry) {
  const reader = directoryEntry.createReader();
  const entries = [];
  while (true) {
    const nextEntries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (nextEntries.length === 0) return entries;
    entries.push(...nextEntries);
  }
}

/** List the files under the FileSystemEntry `entry` recursively, as { name, file }. */
async function listEntryFiles(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ name: entry.fullPath.slice(1), file }];
  }
  const childEntries = await readDirectoryEntries(entry);
  const fileLists = await Promise.all(childEntries.map(listEntryFiles));
  return fileLists.flat();
}

/** List the files of the dropped DataTransferItem `item`, as { name, file }. */
function listDroppedFiles(item) {
  const entry = item.webkitGetAsEntry();
  if (entry) return listEntryFiles(entry);
  const file = item.getAsFile();
  return [{ name: file.name, file }];
}

/** Upload the files and directories that were dropped on the page. */
async function handleDrop(event) {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const fileLists = await Promise.all(items.map(listDroppedFiles));
  startUpload(fileLists.flat());
}

/** Highlight the page while files are dragged over it. */
function handleDrag(event) {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
}

/** Make the button `buttonId` open the file input `fileInputId`, and upload the files that the user picks. */
function initializeFilePicker(buttonId, fileInputId) {
  const fileInput = getElement(fileInputId);
  getElement(buttonId).addEventListener("click", () => fileInput.click());
  fileInput.addEventListener("change", () => {
    const uploads = [...fileInput.files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));
    startUpload(uploads);
    fileInput.value = ""; // Picking the same files again must fire another change event.
  });
}

/** Register the event listeners of the file pickers and of drag and drop. */
function initializeUploads() {
  initializeFilePicker("add-files", "files");
  initializeFilePicker("add-directory", "directory");
  document.addEventListener("dragover", handleDrag);
  document.addEventListener("dragleave", handleDrag);
  document.addEventListener("dragstart", (event) => event.preventDefault()); // The slice itself must not be dropped.
  document.addEventListener("drop", handleDrop);
  window.addEventListener("pagehide", cancelOpenBatches);
  window.addEventListener("focus", schedulePolling); // This detects a restart, and the changes of another tab.
}
