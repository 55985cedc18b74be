// The entry point of the page.

window.addEventListener("unhandledrejection", (event) => showError(event.reason));
document.addEventListener("keydown", handleKeyDown);
initializeInputList();
initializeSliceView();
initializeDownloads();
if (IS_SERVED) {
  initializeUploads();
  schedulePolling();
} else {
  loadResource("state").then(applySessionState);
}
