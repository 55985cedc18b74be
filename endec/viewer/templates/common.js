// DOM helpers and resource loading, for the served page and the saved report.
// page.py concatenates the scripts, with this one first. Text from input files is only ever inserted as text nodes.
"use strict";

// A report embeds the server's JSON responses in <template> elements whose IDs are their URL paths.
const IS_SERVED = getElement("state") === null;
const HTTP_FORBIDDEN = 403;

/** Return the element with the ID `id`, or null. */
function getElement(id) {
  return document.getElementById(id);
}

/** Create a `tagName` element with `children`, which are nodes or strings. */
function createElement(tagName, ...children) {
  const element = document.createElement(tagName);
  element.append(...children);
  return element;
}

/** Replace the items of the element `listId` with one item for each of `texts`. */
function setListItems(listId, texts) {
  getElement(listId).replaceChildren(...texts.map((text) => createElement("li", text)));
}

/** Limit `index` to the valid indices of an array of `length` elements. */
function clampIndex(index, length) {
  return Math.max(0, Math.min(length - 1, index));
}

/** Format `count` with `noun` in the singular or plural. */
function formatCount(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${suffix}`;
}

/** Send a request to the server and return its response. Throw an Error with a message for the user if it fails. */
async function sendRequest(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The request failed. The endec server may have stopped, or the file could not be opened.");
  });
  // The server rejects the token of an earlier run. No control of this page works again, so all of them are hidden.
  if (response.status === HTTP_FORBIDDEN) document.body.classList.add("expired");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Load the JSON resource at `path` from the server, or from the report. payloads.py defines the objects. */
async function loadResource(path) {
  if (!IS_SERVED) return JSON.parse(getElement(path).content.textContent);
  const response = await sendRequest(path);
  return response.json();
}

/** Show `message` as an alert, or hide the alert if `message` is empty. */
function setErrorMessage(message) {
  getElement("error-message").hidden = !message;
  getElement("error-message").textContent = message;
}

/** Show the progress bar, which is indeterminate without `completedCount`, or hide it if `message` is empty. */
function setProgress(message, completedCount, totalCount) {
  const progressBar = getElement("progress-bar");
  getElement("progress").hidden = !message;
  getElement("progress-message").textContent = message;
  if (completedCount) {
    progressBar.max = totalCount;
    progressBar.value = completedCount;
  } else {
    progressBar.removeAttribute("value");
  }
}

/** Replace the progress bar with the message of `error`. */
function showError(error) {
  setProgress("");
  setErrorMessage(error?.message ?? "");
}
