// What all pages share. They ask for it in their markup:
//   <form method="post">   is sent with the key; the reply goes to its .answer, or to a toast,
//                          and a reply that is a <dialog> asks the user to confirm
//   data-preview="/path"   on such a form: it is also sent there while the user types
//   data-fill='{"at": 1}'  on a button: fills in those fields of its form
//   data-when="kind=a|b"   on a fieldset: it counts only while that field has one of those values
//   <form data-filter>     narrows its page while the user types
//   data-live, with an id  the element is replaced by its fresh copy every few seconds

import { fetchWithKey, ticketed } from "./key.js";

const TOAST = "ccs-toast";
const REPEAT_MILLISECONDS = 2000;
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
  const response = await fetchWithKey(url, options);
  const isLost = !response || response.status === 401 || response.status === 503;
  $("#offline").hidden = !isLost;
  if (isLost) $("#offline").textContent = response ? TROUBLE[response.status] : GONE;
  return response?.ok ? response : null;
}

/** Without a ticket the browser gets there too, but by way of the sign-in page. */
export async function goTo(address) {
  const url = new URL(address, location);
  sessionStorage.removeItem(`ccs-left ${url}`);
  location.assign((await ticketed(url)) ?? url);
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

/** The server's HTML is escaped by its templates. Anything else stays text. */
async function contentOf(response) {
  if (response?.headers.get("content-type")?.startsWith("text/html")) {
    return new DOMParser().parseFromString(await response.text(), "text/html").body.childNodes;
  }
  const text = response ? (TROUBLE[response.status] ?? (await response.text())) : GONE;
  return [element("p", { className: "problem" }, text)];
}

let last = {};
/** The last change keeps its id until it is known to be made, and for a moment after that. */
function changeFor(url, body) {
  const values = [...body].map(([name, it]) => [name, it.size ? [it.name, it.size, it.lastModified] : it]);
  const what = JSON.stringify([url, values]);
  if (what !== last.what || performance.now() > last.until) last = { what, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  last.until = Infinity;
  return last;
}

/** The value of the button that closes it. It is modal, so the form stays as it was sent. */
async function ask(dialog) {
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  dialog.remove();
  return dialog.returnValue;
}

/** Returns what the handler has done, or else the content that says why not. */
async function post(url, body, id) {
  const response = await fetchWithKey(url, { method: "POST", body, headers: { "X-CCS-Change": id } });
  if (response?.headers.get("content-type")?.startsWith("application/json")) return { done: await response.json() };
  const content = [...(await contentOf(response))];
  const question = content.find((node) => node.matches?.("dialog"));
  if (!question) return { content };
  body.set("confirmed", await ask(question));
  return body.get("confirmed") ? post(url, body, id) : { content: [] };
}

async function send(form, submitter) {
  if (form.ariaBusy) return;
  forgetPreview();
  const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new FormData(form, submitter);
  const change = changeFor(url, body);
  form.ariaBusy = "true";
  const { done, content } = await post(url, body, change.id).finally(() => (form.ariaBusy = null));
  const answer = $(".answer", form);
  if (!done) {
    if (!answer) return toast(content.map((node) => node.textContent).join(" "));
    answer.replaceChildren(...content);
    return answer.scrollIntoView({ block: "nearest" });
  }
  if (done.go && !form.target) {
    sessionStorage.setItem(TOAST, done.say);
    return goTo(done.go);
  }
  change.until = performance.now() + REPEAT_MILLISECONDS;
  if (done.go) return open(done.go, "_blank", "noopener");
  answer?.replaceChildren();
  form.closest("dialog")?.close();
  toast(done.say);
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
    const content = await contentOf(await fetchWithKey(form.dataset.preview, { method: "POST", body: new FormData(form) }));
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

// Back and a reload go by way of the sign-in page, so the browser restores neither the place nor typed text.
const areas = [...document.querySelectorAll("textarea")];
const left = JSON.parse(sessionStorage.getItem(`ccs-left ${location}`));
if (left) {
  areas.forEach((area, at) => (area.value = left.texts[at] ?? area.value));
  scrollTo(0, left.scrollY);
}
addEventListener("pagehide", () => {
  last = {};
  sessionStorage.setItem(`ccs-left ${location}`, JSON.stringify({ scrollY, texts: areas.map((area) => area.value) }));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  send(form, event.submitter);
});
document.addEventListener("input", ({ target: { form } }) => {
  if (form) (form.matches("[data-filter]") ? filter : update)(form);
});
document.addEventListener("click", (event) => {
  const [button, link] = ["button", "a[href^='/']"].map((selector) => event.target.closest(selector));
  // The second half of a double click may hit another button: Resume, where Pause has just been.
  if (button?.form && event.detail > 1) return event.preventDefault();
  if (button?.dataset.fill) fill(button.form, JSON.parse(button.dataset.fill));
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (link?.origin === location.origin && isPlain && !link.target) {
    event.preventDefault();
    goTo(link.href);
  }
});
for (const form of document.forms) update(form);
// The user may have typed before this script was there to listen.
for (const input of document.querySelectorAll("[data-filter] [type=search]")) {
  if (input.value !== input.defaultValue) filter(input.form);
}
for (const region of document.querySelectorAll("[data-live]")) served.set(region.id, region.outerHTML);
if (served.size) {
  every(2000, refresh);
  document.addEventListener("changed", () => refresh({ force: true }));
}
if ($("[data-reload]")) {
  every(2000, async () => ((await fetchWithKey(location.href))?.status ?? 503) === 503 || location.reload());
}
if ($("#toast") && sessionStorage.getItem(TOAST)) {
  toast(sessionStorage.getItem(TOAST));
  sessionStorage.removeItem(TOAST);
}
