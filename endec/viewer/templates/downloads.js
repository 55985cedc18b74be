// Downloads of the tables, the masks and the report.

const OBJECT_URL_LIFETIME_MS = 60_000;

/** Load the download `fileName` as a Blob. A report embeds it as base64. */
async function loadDownload(fileName) {
  const path = `files/${fileName}`;
  if (IS_SERVED) {
    await Promise.all(pendingUploads); // The server then waits for their predictions, so the file is complete.
    const response = await sendRequest(path);
    return response.blob();
  }
  const binaryString = atob(await loadResource(path));
  return new Blob([Uint8Array.from(binaryString, (character) => character.charCodeAt(0))]);
}

/** Make the browser save `blob` as `fileName`. */
function saveBlob(blob, fileName) {
  const link = createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

/** Register the event listener of each download button. */
function initializeDownloads() {
  for (const button of document.querySelectorAll("[data-file]")) {
    const label = button.textContent;
    button.addEventListener("click", async () => {
      button.textContent = getElement("progress").hidden ? "Preparing…" : "Waiting for all scans…";
      try {
        saveBlob(await loadDownload(button.dataset.file), button.dataset.file);
      } finally {
        button.textContent = label;
      }
    });
  }
}
