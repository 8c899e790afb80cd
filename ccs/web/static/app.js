// What all pages share. They ask for it in their markup:
//   <form method="post">   is sent with the key; the reply goes to its .answer, or to a toast
//   data-ask="Sure?"       on such a form: the user confirms first
//   data-preview="/path"   on such a form: it is also sent there while the user types
//   data-fill='{"at": 1}'  on a button: fills in those fields of its form
//   data-when="kind=a|b"   on a fieldset: it counts only while that field has one of those values
//   <form data-filter>     narrows its page while the user types
//   data-live, with an id  the element is replaced by its fresh copy every few seconds

const KEY = "ccs-key";
const TOAST = "ccs-toast";
const GONE = "ccs web has stopped. Start it again, and open the link that it prints.";
const TROUBLE = {
  401: "ccs web has been restarted. Open the new link that it has printed.",
  413: "This is more than the form takes.",
  503: "The island does not answer, so this may be out of date. Running jobs go on.",
};

export const $ = (selector, root = document) => root.querySelector(selector);
export const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};

/** A GET whose failure shows in the banner. Returns null if it failed. */
export async function look(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const isLost = !response || response.status === 401 || response.status === 503;
  $("#offline").hidden = !isLost;
  if (isLost) $("#offline").textContent = response ? TROUBLE[response.status] : GONE;
  return response?.ok ? response : null;
}

/** Calls `work` again and again while the page is seen, and less often the longer it takes. */
export async function every(milliseconds, work) {
  for (let took = 0; ; ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(milliseconds, 4 * took)));
    if (document.hidden) continue;
    const began = performance.now();
    await work().catch(console.error);
    took = Math.min(2500, performance.now() - began);
  }
}

let toastTimer;
export function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 8000);
}

const served = new Map();
let refreshes = 0;
async function refresh({ force = false } = {}) {
  const turn = ++refreshes;
  const text = await (await look(location.href))?.text();
  if (!text || turn !== refreshes) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  for (const old of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(old.id);
    if (!next || next.outerHTML === served.get(old.id) || (!force && isInUse(old))) continue;
    const focusable = (root) => [...root.querySelectorAll("a, button, summary")];
    const focused = old.contains(document.activeElement) && document.activeElement.outerHTML;
    const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
    served.set(old.id, next.outerHTML);
    old.replaceWith(next);
    next.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = scrolled[at] ?? 0));
    if (focused) focusable(next).find((it) => it.outerHTML === focused)?.focus({ preventScroll: true });
  }
}

function isInUse(region) {
  const selection = getSelection();
  return (
    region.querySelector("input:focus, select:focus, :active, [aria-busy]") ||
    (!selection.isCollapsed && selection.containsNode(region, true))
  );
}

async function post(url, body) {
  await signedIn;
  const headers = { "X-CCS-Key": localStorage.getItem(KEY) ?? "" };
  return fetch(url, { method: "POST", body, headers }).catch(() => null);
}

/** The server's HTML is escaped by its templates. Anything else stays text. */
async function contentOf(response) {
  if (response?.headers.get("content-type")?.startsWith("text/html")) {
    return new DOMParser().parseFromString(await response.text(), "text/html").body.childNodes;
  }
  const text = response ? (TROUBLE[response.status] ?? (await response.text())) : GONE;
  return [element("p", { className: "problem" }, text)];
}

async function send(form, submitter) {
  if (form.ariaBusy || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  forgetPreview();
  form.ariaBusy = "true";
  const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const response = await post(url, new FormData(form, submitter));
  form.ariaBusy = null;
  const answer = $(".answer", form);
  if (!response?.headers.get("content-type")?.startsWith("application/json")) {
    const content = [...(await contentOf(response))];
    if (!answer) return toast(content.map((node) => node.textContent).join(" "));
    answer.replaceChildren(...content);
    return answer.scrollIntoView({ block: "nearest" });
  }
  const { say, go } = await response.json();
  if (go && form.target) return open(go, "_blank", "noopener");
  if (go) {
    sessionStorage.setItem(TOAST, say);
    return location.assign(go);
  }
  answer?.replaceChildren();
  form.closest("dialog")?.close();
  toast(say);
  document.dispatchEvent(new Event("changed"));
}

let previewTimer;
let previews = 0;
function forgetPreview() {
  clearTimeout(previewTimer);
  return ++previews;
}

/** Call it after changing a form's fields by script. */
export function update(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, values] = part.dataset.when.split("=");
    part.hidden = part.disabled = !values.split("|").includes(form.elements[name].value);
  }
  if (!form.dataset.preview || form.closest("dialog:not([open])")) return;
  const turn = forgetPreview();
  previewTimer = setTimeout(async () => {
    const content = await contentOf(await post(form.dataset.preview, new FormData(form)));
    if (turn === previews) $(".answer", form).replaceChildren(...content);
  }, 250);
}

export function fill(form, values) {
  for (const [name, value] of Object.entries(values)) {
    if (form.elements[name]) form.elements[name].value = value;
  }
  update(form);
}

let filterTimer;
function filter(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(given)}`);
  clearTimeout(filterTimer);
  filterTimer = setTimeout(() => refresh({ force: true }), 200);
}

/** Any site can link to `/#key=x`, so the stored key gives way only to one that the server takes. */
async function signIn() {
  if (location.hash.startsWith("#key=")) {
    const key = location.hash.slice("#key=".length);
    history.replaceState(null, "", location.pathname + location.search);
    const asked = fetch("/key", { method: "POST", headers: { "X-CCS-Key": key } });
    if ((await asked.catch(() => null))?.ok) localStorage.setItem(KEY, key);
  }
  // The cookie ends with the browser, but the key lasts as long as the server.
  if ($("[data-sign-in]") && localStorage.getItem(KEY)) {
    const url = new URL(location);
    url.searchParams.set("key", localStorage.getItem(KEY));
    location.replace(url);
  }
}

const signedIn = signIn();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  send(form, event.submitter);
});
document.addEventListener("input", ({ target: { form } }) => {
  if (form) (form.matches("[data-filter]") ? filter : update)(form);
});
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-fill]");
  if (button) fill(button.form, JSON.parse(button.dataset.fill));
});
for (const form of document.forms) update(form);
for (const region of document.querySelectorAll("[data-live]")) served.set(region.id, region.outerHTML);
if (served.size) {
  every(2000, refresh);
  document.addEventListener("changed", () => refresh({ force: true }));
}
if ($("[data-reload]")) {
  every(2000, async () => (await fetch(location.href)).status === 503 || location.reload());
}
if ($("#toast") && sessionStorage.getItem(TOAST)) {
  toast(sessionStorage.getItem(TOAST));
  sessionStorage.removeItem(TOAST);
}
