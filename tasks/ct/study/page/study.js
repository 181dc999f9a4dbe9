const SCALE = ["unacceptable", "poor", "acceptable", "good", "excellent"];
const PATIENCE_MS = 8000;
const element = (id) => document.getElementById(id);
const criteria = [...document.querySelectorAll("[data-criterion]")];
const state = { reader: "", scores: [], position: 0, pixels: new Int16Array(), pan: [0, 0] };

async function call(path, query = {}, options = {}) {
  const address = `api/${path}?${new URLSearchParams({ reader: state.reader, ...query })}`;
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}`, "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(address, { headers, signal, ...options }).catch(() => null);
  if (response?.ok) return response;
  throw new Error(
    response?.status === 401
      ? "This link has expired. Open the one that the study printed when it last started."
      : "That did not get through. Check that the study is running, and try again.",
  );
}

// One action at a time, so that a second click cannot score a slice that nobody has seen.
function action(work) {
  return async (event) => {
    event.preventDefault();
    if (document.body.inert) return;
    document.body.inert = true;
    try {
      await work();
      element("problem").hidden = true;
    } catch (error) {
      element("problem").textContent = error.message;
      element("problem").hidden = false;
    } finally {
      document.body.inert = false;
    }
  };
}

function show(screen) {
  for (const id of ["welcome", "reading", "finished"]) element(id).hidden = id !== screen;
}

async function open(position) {
  if (position < 0 || position >= state.scores.length) return show("finished");
  state.pixels = new Int16Array(await (await call("pixels", { position })).arrayBuffer());
  state.position = position;
  for (const input of document.querySelectorAll("[type=radio]")) {
    input.checked = state.scores[position]?.[input.name] === Number(input.value);
  }
  element("place").textContent = `Slice ${position + 1} of ${state.scores.length}`;
  element("back").disabled = position === 0;
  show("reading");
  draw();
}

function draw() {
  const [level, width, zoom] = ["level", "width", "zoom"].map((id) => {
    element(id).nextElementSibling.value = element(id).value;
    return element(id).valueAsNumber;
  });
  const canvas = element("slice");
  canvas.width = canvas.height = Math.sqrt(state.pixels.length);
  const image = new ImageData(canvas.width, canvas.height);
  state.pixels.forEach((units, index) => {
    image.data.fill(255 * ((units - level) / width + 0.5), 4 * index, 4 * index + 3);
    image.data[4 * index + 3] = 255;
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const reach = ((zoom - 1) * canvas.offsetWidth) / 2;
  state.pan = state.pan.map((offset) => Math.max(-reach, Math.min(reach, offset)));
  canvas.style.transform = `translate(${state.pan[0]}px, ${state.pan[1]}px) scale(${zoom})`;
}

for (const group of criteria) {
  SCALE.forEach((word, index) => {
    const input = document.createElement("input");
    Object.assign(input, { type: "radio", name: group.dataset.criterion, value: index + 1, required: true });
    group.appendChild(document.createElement("label")).append(input, `${index + 1} ${word}`);
  });
}

async function begin(reader) {
  state.reader = reader;
  state.scores = await (await call("progress")).json();
  await open(state.scores.indexOf(null));
}

async function offerReaders() {
  const known = await (await call("readers")).json();
  for (const button of element("known").querySelectorAll("button")) button.remove();
  for (const name of known) {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
    element("known").appendChild(button).onclick = action(() => begin(name));
  }
  element("known").hidden = !known.length;
  return known;
}

element("welcome").onsubmit = action(async () => {
  const [known, typed] = [await offerReaders(), element("reader").value];
  const name = typed.toLowerCase().trim().replace(/\s+/g, " ");
  // A slip of the finger would otherwise start a reader over, and count them twice.
  if (known.length && !known.includes(name) && state.doubted !== name) {
    state.doubted = name;
    throw new Error(`Nobody has scored as “${typed}”. Choose your name below, or press Begin again if you are new.`);
  }
  await begin(typed);
});
offerReaders().catch(() => {}); // Begin tries again, and says what is wrong.

element("scores").onsubmit = action(async () => {
  const chosen = [...new FormData(element("scores"))].map(([name, value]) => [name, Number(value)]);
  const scores = Object.fromEntries(chosen);
  await call("scores", { position: state.position }, { method: "PUT", body: JSON.stringify(scores) });
  state.scores[state.position] = scores;
  await open(state.position + 1);
});

element("back").onclick = action(() => open(state.position - 1));
element("review").onclick = action(() => open(0));
element("view").oninput = draw;

for (const preset of document.querySelectorAll("[data-level]")) {
  preset.onclick = () => {
    for (const id of ["level", "width"]) element(id).value = preset.dataset[id];
    draw();
  };
}

element("viewer").onwheel = (event) => {
  event.preventDefault();
  element("zoom").valueAsNumber -= Math.sign(event.deltaY) * 0.25;
  draw();
};

element("viewer").onpointermove = (event) => {
  if (!event.buttons) return;
  state.pan = [state.pan[0] + event.movementX, state.pan[1] + event.movementY];
  draw();
};
