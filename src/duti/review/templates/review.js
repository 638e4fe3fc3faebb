// Sends the reviewer's actions to the server, and inserts the HTML fragments that it returns.
const MAX_LISTED_MATCHES = 500; // a longer list slows down typing, and nobody scrolls that far
const REACTION_MILLISECONDS = 600; // a key pressed sooner after a change was meant for the previous content
const SAVED_POLL_MILLISECONDS = 2000;
const WRONG_MARKER = "(wrong)";
const $ = (selector) => document.querySelector(selector);
const labelDialog = $("#label-dialog");
const historyDialog = $("#history-dialog");
const labelInput = $("#label-input");
const matchList = $("#matches"); // null for regression
const classes = new Set(matchList ? JSON.parse(matchList.dataset.classes) : []);
// How the reviewer enters a label. A label type's script may replace these members.
const labelEditor = {
  noun: "class",
  pluralNoun: "classes",
  hasWholeLabels: true, // each listed name is a whole label, as is the marker for wrong but unknown
  newLabelRefusal: "", // why no name can be added to the list, if none can
  selectLabel: (label, isNew) => sendAction("verdict", { ...getCurrentRow(), label, new: isNew }, true),
  replaceRow: (html) => replaceContent($("#row"), html), // must keep any unsaved input
};

let actionCount = 0; // identifies stale responses, which must not replace newer content
let isRefreshing = false;
let pendingPath = null; // the route of the action in flight
let queuedLabel = null; // a label entered while an undo was in flight, for the row that the undo reopens
let lastTypingTime = -Infinity; // of the last key press that was taken as typing, not as a shortcut
let dialogOpeningKey = null;
let locksExpired = Promise.resolve(); // resolves when no button is locked
const lockExpiryTimes = new Map(); // by button group

// POSTs `body`, or GETs if there is none, and returns the JSON response. Throws the server's error message.
async function fetchJson(path, body) {
  const postOptions = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { ...postOptions, headers: getRequestHeaders() }).catch(() => {
    const message = "The server is not responding, so that was not saved. Earlier verdicts are safe: start the review again.";
    throw Object.assign(new Error(message), { isOffline: true });
  });
  const data = await response.json().catch(() => ({ error: "The server failed. See its terminal for the error." }));
  if (data.error) throw Object.assign(new Error(data.error), { isStale: response.status === 409, isUnknownClass: data.unknown_class });
  return data;
}

function showError(text) {
  $("#error").textContent = text;
  $("#error").hidden = !text;
}

// `html` is rendered and escaped by the server. Focus returns to the same button, for keyboard navigation.
function replaceContent(element, html) {
  const focusedKey = element.contains(document.activeElement) && document.activeElement.ariaKeyShortcuts;
  element.innerHTML = html;
  if (focusedKey) findButton(focusedKey)?.focus({ preventScroll: true });
  updateScrollHints();
}

function parseFragment(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

// Many systems hide the scroll bar until it is used.
function updateScrollHints() {
  for (const text of document.querySelectorAll(".long .text")) {
    text.nextElementSibling.hidden = text.scrollHeight - text.scrollTop - text.clientHeight < 2;
  }
}

function findButton(key) {
  return $(`button[aria-keyshortcuts="${CSS.escape(key.toUpperCase())}"]`);
}

// Ignores a group of buttons whose meaning has just changed, until the reviewer has had time to notice.
function lockButtons(group) {
  lockExpiryTimes.set(group, performance.now() + REACTION_MILLISECONDS);
  locksExpired = new Promise((resolve) => setTimeout(resolve, REACTION_MILLISECONDS + 1));
}

function isLocked(button) {
  const group = button.dataset.path === "ruling" ? "rulings" : { T: "suggestion", U: "undo" }[button.ariaKeyShortcuts];
  return performance.now() < lockExpiryTimes.get(group);
}

function showProgress(html) {
  const selector = ".pending-pattern:has([data-path=ruling]) :is(.sentence, code)";
  const getPatternText = () => [...document.querySelectorAll(selector)].map((element) => element.textContent).join();
  const previousText = getPatternText();
  replaceContent($("#progress"), html);
  if (actionCount && getPatternText() && getPatternText() !== previousText) lockButtons("rulings");
}

// Replaces the current row with `html`, the same row after reranking, if that adds or changes anything.
function updateSuggestion(html) {
  const fragment = parseFragment(html);
  const getSuggestion = (root) => JSON.parse(root.querySelector("[aria-keyshortcuts=T]")?.dataset.message ?? "{}").label;
  // A row that another tab has decided is not updated, so a verdict on it does not count as an override.
  if (JSON.parse(fragment.querySelector("[data-row]").dataset.row).seen !== getCurrentRow().seen) return;
  const hasChanged = getSuggestion(fragment) !== getSuggestion(document);
  // A row from the shortlist gets its nearest neighbors once the models are fitted.
  if (hasChanged || ($("[data-shortlist]") && !fragment.querySelector("[data-shortlist]"))) labelEditor.replaceRow(html);
  if (!hasChanged) return;
  $("#announcer").textContent = `The suggestion has changed. ${$("#question").innerText}`;
  $("#question").classList.add("changed");
  lockButtons("suggestion");
}

// Returns the displayed row's `key` and, as `seen`, the id of its earlier verdict; null if there is no row.
function getCurrentRow() {
  return JSON.parse($("[data-row]")?.dataset.row ?? "null");
}

// Each row is shown immediately, from the previous ranking. This long poll then updates the counts and the suggestion.
// Only one is open at a time: a queue of them would use up the connections that verdicts need.
async function refreshProgress() {
  if (isRefreshing) return;
  isRefreshing = true;
  const initialActionCount = actionCount;
  const response = await fetchJson(`progress?${new URLSearchParams({ key: getCurrentRow()?.key ?? "" })}`).catch((error) => {
    if (error.isStale) showError(error.message);
    else if (!error.isOffline) showError(`Your verdicts are saved, but the ranking is out of date. ${error.message}`);
    return {};
  });
  isRefreshing = false;
  if (pendingPath) return;
  if (initialActionCount !== actionCount || response.fitting) return refreshProgress();
  if (response.more) return sendAction("next");
  if (response.progress) lockUndoIfChanged(() => showProgress(response.progress));
  if (response.row) updateSuggestion(response.row);
  if (response.finished) {
    replaceContent($("#row"), response.finished);
    $("#announcer").textContent = $("#row").innerText;
  }
  await locksExpired;
  if (initialActionCount === actionCount && !pendingPath) $("#progress").ariaBusy = "false";
}

// Another tab may undo or change this tab's decisions. Unlike `refreshProgress`, this does not wait for the ranking.
async function pollSaved() {
  const initialActionCount = actionCount;
  const { saved } = document.hidden || pendingPath ? {} : await fetchJson("saved").catch(() => ({}));
  setTimeout(pollSaved, SAVED_POLL_MILLISECONDS);
  if (!saved || pendingPath || initialActionCount !== actionCount) return;
  const element = parseFragment(saved).firstElementChild;
  if (element.isEqualNode($("#saved"))) return;
  lockUndoIfChanged(() => $("#saved")?.replaceWith(element));
}

// Runs `update`, which no action of this tab caused. Undo must not silently target an older decision.
function lockUndoIfChanged(update) {
  const previousTarget = findButton("U")?.dataset.message;
  update();
  if (previousTarget && findButton("U")?.dataset.message !== previousTarget) lockButtons("undo");
}

// Sends one action, and shows the row and the progress that the server returns.
async function sendAction(path, body, isFromDialog = false) {
  // A key pressed before the next row is shown would be a verdict on a row that nobody has seen.
  if (pendingPath) return;
  pendingPath = path;
  $("#row").ariaBusy = $("#progress").ariaBusy = "true";
  let isStale = false;
  let isReopened = false;
  try {
    const response = await fetchJson(path, body);
    isReopened = response.again;
    if (isFromDialog) labelDialog.close();
    historyDialog.close();
    replaceContent($("#row"), response.row);
    showProgress(response.progress);
    $("#announcer").textContent = ($("#question") ?? $("#row")).innerText;
    if (body) showError("");
    if (matchList && response.label && labelEditor.hasWholeLabels) classes.add(response.label);
    scrollTo(0, 0);
  } catch (error) {
    isStale = error.isStale && path !== "next";
    if (error.isStale) labelDialog.close();
    // The verdict that declared this class has been undone.
    if (error.isUnknownClass && classes.delete(body.label)) listMatches();
    historyDialog.close();
    if (labelDialog.open) $(".dialog-error").textContent = error.message;
    else showError(error.message);
  }
  actionCount += 1;
  pendingPath = null;
  $("#row").ariaBusy = "false";
  updateDialogTitle();
  const labelArguments = queuedLabel;
  queuedLabel = null;
  if (isReopened && labelArguments && labelDialog.open) await submitLabel(...labelArguments);
  else await (isStale ? sendAction("next") : refreshProgress());
}

function selectOption(option) {
  for (const other of matchList.children) other.ariaSelected = String(other === option);
  labelInput.setAttribute("aria-activedescendant", option?.id ?? "");
  (option ?? matchList.firstChild)?.scrollIntoView({ block: "nearest" });
}

// Replaces the separators between words with a space. A sign is not a separator: A- differs from A, and -1 from 1.
function normalizeSeparators(name) {
  return name.normalize("NFKC").replace(/(?<=\p{L})[-_\s]+(?=[\p{L}\p{N}])/gu, " ");
}

// Lists the classes that match the input: the exact match, then equivalent names, then by the index of the match.
function listMatches() {
  const text = labelInput.value.trim();
  const normalizeName = (name) => normalizeSeparators(name).toLowerCase();
  const normalizeForEquality = JSON.parse(matchList.dataset.matchCase) ? normalizeSeparators : normalizeName;
  const isEquivalent = (name) => normalizeForEquality(name) === normalizeForEquality(text);
  const query = normalizeName(text).replace(/(?<=\p{L})[-_]$/u, " ");
  // -1 means no match.
  const getSortKey = (name) => {
    if (name === text) return -3;
    return isEquivalent(name) ? -2 : Math.max(normalizeName(name).indexOf(query), name.indexOf(text));
  };
  const names = [...classes].filter((name) => getSortKey(name) !== -1).sort((a, b) => getSortKey(a) - getSortKey(b));
  const options = names.slice(0, MAX_LISTED_MATCHES).map((name) => [name, name]);
  if (text.toLowerCase() === WRONG_MARKER && labelEditor.hasWholeLabels) options.unshift([text, "Wrong, unknown"]);
  else if (text && !labelEditor.newLabelRefusal && !names.some(isEquivalent)) options.push([text, `New ${labelEditor.noun}: ${text}`, true]);
  matchList.replaceChildren(
    ...options.map(([label, textContent, isNew], index) =>
      Object.assign(document.createElement("li"), { id: `match-${index}`, role: "option", textContent, label, isNew }),
    ),
  );
  // A new class is never preselected, because selecting it is what declares it.
  selectOption(text && !matchList.firstChild?.isNew ? matchList.firstChild : null);
  const truncationNote = names.length > MAX_LISTED_MATCHES ? ` The first ${MAX_LISTED_MATCHES} are listed; type to find the others.` : "";
  $("#input-status").textContent = `${text ? `${names.length} of ` : ""}${classes.size} ${labelEditor.pluralNoun}.${truncationNote}`;
}

async function listDecisions() {
  const search = $("#search").value;
  const response = await fetchJson("decisions", { search }).catch((error) => (historyDialog.close(), showError(error.message)));
  if (!response || search !== $("#search").value) return;
  $("#decisions").innerHTML = response.decisions;
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

function openHistoryDialog() {
  $("#search").value = $("#decisions").innerHTML = "";
  historyDialog.showModal();
  listDecisions();
}

// Shows the number that the server would parse from the input.
async function previewNumber() {
  const text = labelInput.value;
  const response = text.trim() ? await fetchJson("number", { text }).catch(() => ({})) : {};
  if (text === labelInput.value) $("#input-status").textContent = response.number ? `Saves ${response.number}` : "";
}

function updateDialogTitle() {
  if (!pendingPath && !getCurrentRow()) labelDialog.close();
  $("#dialog-row-id").textContent = pendingPath ? "" : `for id ${$("[data-row]")?.dataset.id}`;
}

// The dialog opens even while an action is in flight, so that the next keys are text and not shortcuts.
function openLabelDialog() {
  labelInput.value = $(".dialog-error").textContent = "";
  if (matchList) listMatches();
  else previewNumber();
  labelDialog.showModal();
  updateDialogTitle();
}

async function submitLabel(label, isNew = false) {
  if (pendingPath === "undo") queuedLabel = [label, isNew];
  else if (pendingPath) $(".dialog-error").textContent = "Not saved: the row has not loaded yet. Press Enter when it has.";
  else await labelEditor.selectLabel(label, isNew);
}

// The second click of a double click would hit whatever the first click displayed, unless that is a toggle.
addEventListener("click", (event) => {
  if (event.detail < 2 || event.target.closest("[aria-pressed]") || !event.target.closest("button, [role=option]")) return;
  event.preventDefault();
  event.stopPropagation();
  event.target.closest("button")?.blur();
}, { capture: true });

document.addEventListener("click", ({ target, detail }) => {
  const control = target.closest("button, [role=option]");
  if (!control) return;
  // If a clicked button kept the focus, Space and Enter would press it again on the next row.
  if (detail && !labelDialog.open) document.activeElement.blur();
  if (control.role === "option") submitLabel(control.label, control.isNew);
  else if (control.id === "other-label") openLabelDialog();
  else if (control.id === "open-history") openHistoryDialog();
  else if (control.matches(".close")) control.closest("dialog").close();
  else if (isLocked(control)) showError("That changed just before you pressed it, so nothing was saved. Check it and try again.");
  else if (control.dataset.path) sendAction(control.dataset.path, JSON.parse(control.dataset.message));
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.repeat) {
    if (event.key === "Enter" || event.key === dialogOpeningKey) event.preventDefault();
    return;
  }
  dialogOpeningKey = null;
  if ($("dialog[open]") || !/^\S$/u.test(event.key)) return;
  const button = findButton(event.key);
  // The letters of a class name that is typed without opening the dialog must not act as shortcuts.
  if (!button || event.timeStamp - lastTypingTime < REACTION_MILLISECONDS) {
    lastTypingTime = event.timeStamp;
    if (button) showError("That looked like typing, so nothing was saved. Press O to type a label.");
    else if (event.key.toUpperCase() === "U") showError("This tab has nothing to undo. Press L to list all decisions.");
    return;
  }
  event.preventDefault();
  if (button.ariaHasPopup) dialogOpeningKey = event.key;
  button.click();
});

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const { label, isNew } = (matchList ? $("[aria-selected=true]") : { label: labelInput.value }) ?? {};
  if (label) submitLabel(label, isNew);
  else if (matchList?.firstChild?.isNew) $(".dialog-error").textContent = `Not saved: the table has no such ${labelEditor.noun}. To add it, press ↓ and Enter, or click “New ${labelEditor.noun}”.`;
  else $(".dialog-error").textContent = `Type a ${labelEditor.noun}, or pick one. ${labelEditor.newLabelRefusal}`.trim();
});

labelInput.addEventListener("input", () => {
  queuedLabel = null;
  $(".dialog-error").textContent = "";
  if (matchList) listMatches();
  else previewNumber();
});

labelInput.addEventListener("keydown", (event) => {
  if (!matchList) return;
  const current = $("[aria-selected=true]");
  const next = { ArrowDown: current ? current.nextSibling : matchList.firstChild, ArrowUp: current?.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  selectOption(next);
});

$("#search").addEventListener("input", listDecisions);
addEventListener("scroll", updateScrollHints, { capture: true });
addEventListener("resize", updateScrollHints);

// Another tab may have recorded decisions while this one was in the background.
addEventListener("focus", refreshProgress);
sendAction("next");
setTimeout(pollSaved, SAVED_POLL_MILLISECONDS);
