// Names from the user's data only ever go into textContent.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const authorisation = {};

export async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { ...authorisation, ...options.headers } });
  } catch {
    throw new Error("The server does not answer. Is rootshift still running?");
  }
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw Object.assign(new Error(error), { status: response.status });
  }
  return response;
}

const MOST_PICTURES = 300;
const pictures = new Map();

// Fetched rather than linked, so that a token can go with it and it can be asked for early.
export function picture(path) {
  const found =
    pictures.get(path) ??
    request(path).then(
      async (response) => URL.createObjectURL(await response.blob()),
      () => void pictures.delete(path),
    );
  pictures.delete(path);
  pictures.set(path, found);
  if (pictures.size > MOST_PICTURES) {
    const [oldest, address] = pictures.entries().next().value;
    pictures.delete(oldest);
    address.then(URL.revokeObjectURL);
  }
  return found;
}

export function image(path) {
  const made = element("img", { alt: "" });
  picture(path).then((address) => (address ? (made.src = address) : made.remove()));
  return made;
}
