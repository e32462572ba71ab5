import { authorisation, byId, element, image, request } from "./shared.js";

const MATCHES = 12;
const offers = request("healthz").then((response) => response.json());
let latest; // The last query. Answers to earlier ones are dropped.

const json = async (...given) => (await request(...given)).json();

async function ask(query) {
  latest = query;
  byId("notice").textContent = "";
  try {
    const shown = await query();
    if (latest === query) show(shown);
  } catch (error) {
    if (latest !== query) return;
    byId("locked").hidden = error.status !== 401;
    byId("asked").hidden = byId("nearest").hidden = true;
    if (error.status === 401) byId("token").focus();
    else byId("notice").textContent = error.message;
  }
}

function show({ name, preview, title, unfamiliar, found }) {
  const matches = found?.results[0].matches ?? [];
  const hadFocus = byId("matches").contains(document.activeElement);
  byId("preview").replaceChildren(preview);
  byId("name").textContent = name;
  byId("prediction").textContent = title;
  byId("flag").hidden = !unfamiliar;
  byId("matches").replaceChildren(...matches.map(tile));
  byId("asked").hidden = false;
  byId("locked").hidden = true;
  byId("nearest").hidden = !matches.length;
  if (hadFocus) byId("matches").firstChild?.focus();
}

function tile(match) {
  return element(
    "button",
    { onclick: () => askWithMatch(match) },
    image(`gallery/${match.id}/picture`),
    element("b", { textContent: match.label ?? "" }),
    element("span", { className: "quiet", textContent: match.path }),
    element("span", { className: "quiet", textContent: `distance ${match.distance.toFixed(2)}` }),
  );
}

function askWithMatch({ id, path, label }) {
  ask(async () => ({
    name: path,
    preview: image(`gallery/${id}/picture`),
    title: label ?? "",
    found: await json(`gallery/${id}/matches?k=${MATCHES}`),
  }));
}

function askWithFile(file) {
  if (!file) return;
  ask(async () => {
    const { predict, search } = await offers;
    const upload = { method: "POST", body: file };
    const name = `name=${encodeURIComponent(file.name)}`;
    const [predicted, found] = await Promise.all([
      predict ? json(`predict?${name}`, upload) : null,
      search ? json(`search?k=${MATCHES}&${name}`, upload) : null,
    ]);
    const best = predicted?.predictions[0];
    const preview = element("img", { alt: "", src: URL.createObjectURL(file) });
    preview.onload = () => URL.revokeObjectURL(preview.src);
    preview.onerror = () => preview.remove(); // A browser cannot show a mesh.
    const title = best ? `${best.label}, confidence ${Math.round(100 * best.confidence)}%` : "";
    return { name: file.name, preview, title, unfamiliar: best?.unfamiliar, found };
  });
}

byId("file").onchange = ({ target }) => askWithFile(target.files[0]);
byId("token").onchange = ({ target }) => {
  authorisation.authorization = `Bearer ${target.value.trim()}`;
  if (latest) ask(latest);
};
document.onpaste = (event) => askWithFile(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  askWithFile(event.dataTransfer.files[0]);
};
