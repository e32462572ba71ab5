import { byId, element, image, picture, request } from "./shared.js";

const MOST_FOUND = 60;
const filter = byId("filter");
let state;
let isBusy = false;
let doubted; // A new class's name that was near another. Choosing it again confirms it.

const simplified = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();
// Where the classes are digits, a number key means its digit and not a place in the list.
const areDigits = () => state?.classes.every((name) => /^\d$/.test(name));
const targetPicture = (row) => `pictures/target/${row}?${state.run}`;

async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

// One change at a time, so that a key cannot answer for a picture that is not shown yet.
async function change(work) {
  if (isBusy) return;
  isBusy = true;
  byId("notice").textContent = "";
  try {
    await work();
  } catch (error) {
    byId("notice").textContent = error.message;
    if (error.status === 409) await load();
  } finally {
    isBusy = false;
  }
}

async function load() {
  await show(await (await request("state")).json());
}

function answer(kind, name = "") {
  return change(async () => {
    await show(await post("answer", { run: state.run, row: state.item.row, kind, name }));
  });
}

async function answerWithNewClass() {
  const name = filter.value.trim();
  if (!name) return filter.focus();
  const kind = name === doubted ? "surely new" : "new";
  doubted = name;
  await answer(kind, name);
}

async function show(next) {
  const hasMoved = next.item?.row !== state?.item?.row;
  state = next;
  const { item } = state;
  const address = item && (await picture(targetPicture(item.row)));
  byId("count").textContent = `${state.labelled} labelled. Every answer is saved at once.`;
  byId("title").textContent = item ? "What is this?" : "That was the last one";
  byId("question").hidden = !item;
  byId("undo").disabled = state.last === null;
  learn();
  if (!item) return;
  byId("picture").src = address ?? "data:,";
  byId("name").textContent = address ? item.name : `${item.name} (no picture)`;
  byId("likely").replaceChildren(...item.likely.map(choice));
  if (hasMoved) {
    filter.value = "";
    doubted = undefined;
    filter.blur();
  }
  listClasses();
  if (state.next !== null) picture(targetPicture(state.next));
}

function choice({ name, examples }, position) {
  return element(
    "button",
    { onclick: () => answer("class", name) },
    element("kbd", { textContent: areDigits() ? name : position + 1 }),
    element("span", { textContent: name }),
    ...examples.map((row) => image(`pictures/source/${row}?${state.run}`)),
  );
}

function listClasses() {
  const typed = simplified(filter.value);
  const rank = (name) => (simplified(name) === typed ? -1 : simplified(name).indexOf(typed));
  const found = state.classes.filter((name) => simplified(name).includes(typed));
  const buttons = found
    .sort((one, other) => rank(one) - rank(other))
    .slice(0, MOST_FOUND)
    .map((name) => element("button", { textContent: name, onclick: () => answer("class", name) }));
  if (typed && !found.some((name) => simplified(name) === typed)) {
    const textContent = `New class: ${filter.value.trim()}`;
    buttons.push(element("button", { textContent, onclick: answerWithNewClass }));
  }
  byId("found").replaceChildren(...buttons);
}

let isLearning = false;
let hasNews = false;

async function learn() {
  hasNews = true;
  if (isLearning) return;
  isLearning = true;
  while (hasNews) {
    hasNews = false;
    const learned = await post("learn").catch(() => null);
    if (learned && !byId("finish").disabled) {
      byId("finding").textContent = learned.finding;
      byId("enough").hidden = !learned.enough;
    }
  }
  isLearning = false;
}

byId("none").onclick = () => answer("none");
byId("skip").onclick = () => answer("skip");
byId("new").onclick = answerWithNewClass;
byId("undo").onclick = () =>
  change(async () => show(await post("undo", { run: state.run, row: state.last })));
byId("finish").onclick = () =>
  change(async () => {
    byId("finish").disabled = true;
    byId("finding").textContent = "Saving the model…";
    try {
      byId("finding").textContent = (await post("finish")).finding;
    } catch (error) {
      byId("finish").disabled = false;
      throw error;
    }
    byId("title").textContent = "Saved. You can close this tab.";
    for (const id of ["question", "controls", "enough", "count"]) byId(id).hidden = true;
  });
filter.oninput = listClasses;

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing) return;
  if (byId("finish").disabled) return;
  if (event.target === filter) {
    if (event.key === "Enter" && filter.value.trim()) byId("found").firstChild?.click();
    if (event.key === "Escape") filter.blur();
    return;
  }
  if (areDigits() && state.item && state.classes.includes(event.key)) {
    return void answer("class", event.key);
  }
  const named = { x: "none", n: "new", s: "skip", u: "undo", "/": "filter" }[event.key.toLowerCase()];
  const listed = areDigits() ? null : byId("likely").children[Number(event.key) - 1];
  const control = named ? byId(named) : listed;
  if (!control) return;
  event.preventDefault();
  control === filter ? filter.focus() : control.click();
};

change(load);
