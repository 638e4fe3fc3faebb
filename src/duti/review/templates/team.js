// The reviewer's name, and the lease on the displayed row. This file is appended to review.js, in one module.
const LEASE_RENEWAL_MILLISECONDS = 30_000;

reviewerInput.addEventListener("change", async () => {
  const response = await fetchJson("reviewer", { name: reviewerInput.value }).catch((error) => showError(error.message));
  reviewerInput.value = reviewerName = response?.name ?? reviewerName;
  if (!response) return;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(REVIEWER_STORAGE_KEY, reviewerName);
  showError("");
  sendAction("next");
});

reviewerInput.addEventListener("keydown", (event) => {
  event.stopPropagation(); // its letters are not shortcuts
  if (event.key === "Escape") reviewerInput.value = reviewerName;
  if (event.key === "Enter" || event.key === "Escape") reviewerInput.blur();
});

// A tab without a row asks again, since another tab may have released a row or raised a dispute.
setInterval(() => {
  if (pendingPath) return;
  if (getCurrentRow()) fetchJson("lease", getCurrentRow()).catch(() => {});
  else refreshProgress();
}, LEASE_RENEWAL_MILLISECONDS);

addEventListener("pagehide", () => fetch("release", { method: "POST", body: "{}", headers: getRequestHeaders(), keepalive: true }).catch(() => {}));
