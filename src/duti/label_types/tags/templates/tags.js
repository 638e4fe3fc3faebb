// The toggles that edit a row's tags. This file is appended to review.js, in one module.
function getToggles() {
  return [...document.querySelectorAll("[data-tag]")];
}

function getTagName(toggle) {
  return JSON.parse(toggle.dataset.tag);
}

// Returns the tags that the reviewer has toggled and not yet saved.
function getToggledTags() {
  return getToggles().filter((toggle) => toggle.matches(".toggled")).map(getTagName);
}

// Returns a toggle for a tag that the table lacks. Saving it selected declares the tag.
function createToggle(name) {
  const toggle = Object.assign(document.createElement("button"), { ariaPressed: "false", className: "new" });
  toggle.dataset.tag = JSON.stringify(name);
  toggle.append(Object.assign(document.createElement("bdi"), { textContent: name }));
  $("#tags .choices").append(toggle);
  return toggle;
}

function toggleTag(name) {
  const toggle = getToggles().find((other) => getTagName(other) === name) ?? createToggle(name);
  toggle.ariaPressed = String(toggle.ariaPressed !== "true");
  toggle.classList.toggle("toggled");
  toggle.scrollIntoView({ block: "nearest" });
  $("#announcer").textContent = `${name} is ${toggle.ariaPressed === "true" ? "on" : "off"}.`;
  // Keep would save the given tags, which now differ from the selected ones.
  findButton("K").disabled = getToggledTags().length > 0 || JSON.parse(findButton("K").dataset.message).label === null;
}

Object.assign(labelEditor, {
  noun: "tag",
  pluralNoun: "tags",
  hasWholeLabels: false,
  newLabelRefusal: canAddTags ? "" : "Each tag has a column of its own. To add one, add its column to the table.",
  selectLabel(name) {
    labelDialog.close();
    toggleTag(name);
  },
  replaceRow(html) {
    const unsavedTags = getToggledTags();
    replaceContent($("#row"), html);
    unsavedTags.forEach(toggleTag);
  },
});

document.addEventListener("click", ({ target }) => {
  const toggle = target.closest("[data-tag]");
  if (toggle) toggleTag(getTagName(toggle));
  else if (target.closest("#save")) {
    const label = getToggles().filter((other) => other.ariaPressed === "true").map(getTagName);
    sendAction("verdict", { ...getCurrentRow(), label, new: Boolean($("[data-tag].new")) });
  }
});

document.addEventListener("keydown", (event) => {
  // In a dialog or on another button, Enter keeps its default action. Space toggles a focused tag.
  if (event.key !== "Enter" || event.repeat || !$("#save") || event.target.closest("dialog, button:not([data-tag])")) return;
  event.preventDefault();
  if (event.timeStamp - lastTypingTime >= REACTION_MILLISECONDS) $("#save").click();
});

// A verdict in any tab may add a tag, or be undone, so the dialog lists the tags of the current row.
new MutationObserver(() => {
  classes.clear();
  for (const toggle of getToggles()) classes.add(getTagName(toggle));
}).observe($("#row"), { childList: true });
