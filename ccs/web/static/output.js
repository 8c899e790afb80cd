// Follows a job's output. Whatever it holds stays text.

import { $, every } from "./app.js";
import { fetchWithKey } from "./key.js";

const MOST_CHARACTERS = 200_000;
const ESCAPES = /\x1b\[[0-9;?]*[ -\/]*[@-~]/g;
const pane = $("#output");
let [text, offset, attempt, more] = ["", 0, "", "now"];

async function read() {
  const response = await fetchWithKey(`${pane.dataset.source}?offset=${offset}`);
  more = response?.headers.get("X-CCS-More") ?? "later";
  if (!response) return;
  const piece = await response.text();
  if (!response.ok) {
    const page = new DOMParser().parseFromString(piece, "text/html");
    pane.dataset.empty = $("main p", page)?.textContent ?? "The output cannot be read.";
    return;
  }
  const isNewAttempt = response.headers.get("X-CCS-Attempt") !== attempt && offset > 0;
  attempt = response.headers.get("X-CCS-Attempt");
  if (isNewAttempt) return ([text, offset, more] = ["", 0, "now"]);
  offset = Number(response.headers.get("X-CCS-Offset"));
  pane.dataset.empty = more === "never" ? "It wrote nothing." : "Nothing yet.";
  if (!piece) return;
  text = (text + piece).slice(-MOST_CHARACTERS);
  $("#cut").hidden = text.length < MOST_CHARACTERS;
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
  // A progress bar returns the carriage, and writes its line anew.
  const lines = text.replace(ESCAPES, "").split("\n");
  pane.textContent = lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
  if (isAtEnd) pane.scrollTop = pane.scrollHeight;
}

async function catchUp() {
  if (more === "never") return;
  do await read();
  while (more === "now");
}

await catchUp();
every(1000, catchUp);
