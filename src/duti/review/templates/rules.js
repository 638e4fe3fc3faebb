// The dialog that edits a rule. This file is appended to review.js, in one module.
const ruleDialog = $("#rule-dialog");
const ruleFields = ruleDialog.querySelector("form").elements;
let originalRule = null;
let wasButtonFocused = false;

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-rule]");
  if (!button) return;
  wasButtonFocused = document.activeElement === button;
  originalRule = JSON.parse(button.dataset.rule);
  ruleFields.where.value = originalRule.where;
  ruleFields.set.value = originalRule.set ?? "";
  $("#rule-result").textContent = $("#rule-hint").textContent = "";
  ruleDialog.showModal();
});

ruleDialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (ruleFields.test.ariaDisabled) return;
  const set = ruleFields.set.value.trim() || null;
  const rule = { where: ruleFields.where.value, set, ...(!set && originalRule.bug && { bug: originalRule.bug }) };
  ruleFields.test.ariaDisabled = "true"; // unlike `disabled`, this keeps the focus
  $("#rule-result").textContent = "Refitting the models…";
  $("#rule-hint").textContent = "";
  const response = await fetchJson("rule", { rule, original: originalRule }).catch((error) => ({ tested: error.message }));
  await sendAction("next");
  $("#rule-result").textContent = response.tested;
  const sentence = $(".pending-pattern.ready .sentence");
  $("#rule-hint").textContent = sentence ? `After you close this dialog, press A to accept: ${sentence.textContent}` : "";
  ruleFields.test.ariaDisabled = null;
});

// Testing a rule replaces the button to which the browser would return the focus. An edited rule is listed first.
ruleDialog.addEventListener("close", () => {
  if (wasButtonFocused && !document.activeElement.matches("[data-rule]")) findButton("E")?.focus();
});
