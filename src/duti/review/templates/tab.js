// This browser tab's id and reviewer, which are stored with its decisions. This file precedes review.js, in one module.
// A duplicated tab inherits sessionStorage, so the id is stored there only between a page's unload and its reload.
const TAB_STORAGE_KEY = "duti-tab";
const tabId = sessionStorage.getItem(TAB_STORAGE_KEY) ?? crypto.randomUUID();
sessionStorage.removeItem(TAB_STORAGE_KEY);
addEventListener("pageshow", () => sessionStorage.removeItem(TAB_STORAGE_KEY));
addEventListener("pagehide", () => sessionStorage.setItem(TAB_STORAGE_KEY, tabId));

// A new tab starts with the name that was last entered in this browser.
const REVIEWER_STORAGE_KEY = "duti-reviewer";
const reviewerInput = document.querySelector("#reviewer");
let reviewerName = sessionStorage.getItem(REVIEWER_STORAGE_KEY) ?? localStorage.getItem(REVIEWER_STORAGE_KEY) ?? reviewerInput.defaultValue;
reviewerInput.value = reviewerName;

function getRequestHeaders() {
  return { "Duti-Tab": tabId, "Duti-Reviewer": encodeURIComponent(reviewerName) };
}
