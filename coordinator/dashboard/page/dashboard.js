const REFRESH_MS = 2000;
const main = document.querySelector("main");
const problem = document.querySelector("#problem");
let chosen = "";
let shown = "";

async function refresh() {
  const asked = chosen;
  try {
    const response = await fetch(`api/view?job=${encodeURIComponent(asked)}`, {
      headers: { Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}` },
    });
    if (response.status === 401) {
      problem.textContent = "Open the whole link that 'fedmore coordinator dashboard' prints.";
      show("");
    } else if (response.ok) {
      const view = await response.text();
      problem.textContent = "";
      if (asked === chosen) show(view);
    } else {
      problem.textContent = `The coordinator answers with the error ${response.status}.`;
    }
  } catch {
    problem.textContent = "The coordinator does not answer, so this page is out of date.";
  }
}

// The coordinator has escaped all text. What the reader has opened or scrolled stays so.
function show(view) {
  if (view === shown) return;
  const parts = () => [...main.querySelectorAll("details, .scroll")];
  const before = parts().map(({ open, scrollLeft, scrollTop }) => ({ open, scrollLeft, scrollTop }));
  const focused = document.activeElement.dataset.job;
  main.innerHTML = shown = view;
  if (parts().length === before.length) parts().forEach((part, i) => Object.assign(part, before[i]));
  if (focused) main.querySelector(`[data-job="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

main.addEventListener("click", ({ target }) => {
  if (target.dataset.job) {
    chosen = target.dataset.job;
    refresh();
  }
});

(async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
})();
