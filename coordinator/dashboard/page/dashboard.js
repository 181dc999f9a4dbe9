const REFRESH_MS = 2000;
const PATIENCE_MS = 4000;
const main = document.querySelector("main");
const problem = document.querySelector("#problem");
const chosen = () => new URLSearchParams(location.search).get("job") ?? "";
const linkTo = (job) => `?${new URLSearchParams({ job })}${location.hash}`;

async function refresh() {
  const asked = chosen();
  try {
    const response = await fetch(`api/view?${new URLSearchParams({ job: asked })}`, {
      headers: { Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}` },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 401) {
      problem.textContent = "Open the whole link that 'fedmore coordinator dashboard' prints.";
      show("");
    } else if (response.ok) {
      const view = await response.text();
      problem.textContent = "";
      if (asked === chosen()) show(view);
    } else {
      problem.textContent = `The coordinator answers with the error ${response.status}.`;
    }
  } catch {
    problem.textContent = "The coordinator does not answer, so this page is out of date.";
  }
}

// The coordinator has escaped all text.
function show(view) {
  const fresh = document.createElement("template");
  fresh.innerHTML = view;
  patch(main, fresh.content);
  const job = main.querySelector(".chosen button")?.dataset.job;
  if (job && !chosen()) history.replaceState(null, "", linkTo(job));
}

// Nodes that are still there stay in place, and so keep their focus, scroll and selection.
function patch(parent, fresh) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, kind);
  const nodes = [...fresh.childNodes].map((node) => update(spare.get(kind(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(old, node) {
  if (!old) return node;
  if (old.isEqualNode(node)) return old;
  if (!old.attributes) return Object.assign(old, { nodeValue: node.nodeValue });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  patch(old, node);
  return old;
}

main.addEventListener("click", ({ target }) => {
  if (target.dataset.job) {
    history.pushState(null, "", linkTo(target.dataset.job));
    refresh();
  }
});
addEventListener("popstate", refresh);

(async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
})();
