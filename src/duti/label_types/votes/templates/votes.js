// Fits the list of votes into the window. This file is appended to review.js, in one module.
const MIN_VISIBLE_VOTES = 3;

// Limits the list to the whole rows that fit above the buttons, and says how many others scrolling reveals.
function fitVotes() {
  const [list, hint] = [$(".votes"), $("#more-votes")];
  if (!list) return;
  list.style.maxHeight = "";
  hint.hidden = true;
  const getOverflow = () => $("#row").getBoundingClientRect().bottom + scrollY - innerHeight;
  const rows = [...list.querySelectorAll("tbody tr")];
  if (getOverflow() < 1 || rows.length <= MIN_VISIBLE_VOTES) return;
  hint.hidden = false;
  const { top, bottom } = list.getBoundingClientRect();
  const maxBottom = bottom - getOverflow();
  const fittingCount = rows.filter((row) => row.getBoundingClientRect().bottom <= maxBottom).length;
  const visibleCount = Math.max(fittingCount, MIN_VISIBLE_VOTES);
  list.style.maxHeight = `${rows[visibleCount - 1].getBoundingClientRect().bottom - top}px`;
  hint.textContent = `↓ Scroll for ${rows.length - visibleCount} more of the ${rows.length} votes`;
}

new MutationObserver(fitVotes).observe($("#row"), { childList: true });
addEventListener("resize", fitVotes);
