// Shows how an upload will be split, before it is sent.

import { $, fill } from "./app.js";

const SAMPLE_BYTES = 1024 * 1024;
const form = $("#campaign");
const { upload, split, size, source } = form.elements;
let sample = "";
// The user may have chosen before this script was there to listen.
let isChosen = size.value !== size.defaultValue || [...split].some((it) => it.checked !== it.defaultChecked);

function show() {
  const file = upload.files[0];
  $("#pieces").hidden = !file || source.value !== "upload";
  if (!file) return;
  const lines = sample.split(/\r?\n/);
  if (!lines.at(-1)) lines.pop();
  const units = split.value === "records" ? sample.split(/^(?=>)/m).map((it) => it.trimEnd()) : lines;
  const isTable = split.value === "csv";
  const each = isTable ? 1 : Math.max(1, Number(size.value) || 1);
  const isWhole = file.size <= SAMPLE_BYTES;
  const count = Math.max(0, Math.ceil(((units.length - isTable) * (isWhole ? 1 : file.size / SAMPLE_BYTES)) / each));
  const tasks = `${isWhole ? "" : "About "}${count.toLocaleString("en")} task${count === 1 ? "" : "s"}`;
  $("#pieces p").textContent = `${tasks}. ${isTable ? "The columns, and the first row:" : "The first one gets:"}`;
  const first = units.slice(0, isTable ? 2 : each).join("\n").split("\n");
  $("#pieces pre").textContent = first.slice(0, 6).map((line) => line.slice(0, 200)).join("\n") + (first.length > 6 ? "\n…" : "");
}

upload.addEventListener("change", async () => {
  const file = upload.files[0];
  const most = Number(upload.dataset.most);
  upload.setCustomValidity(file?.size > most ? `This is over ${most / 2 ** 20} MiB. Copy it to the cluster, and give its path.` : "");
  upload.reportValidity();
  sample = (await file?.slice(0, SAMPLE_BYTES).text()) ?? "";
  const guess = sample.startsWith(">") ? "records" : /\.csv$/i.test(file?.name) ? "csv" : "lines";
  if (!isChosen) fill(form, { split: guess });
  show();
});
// A click on the split that is already selected changes nothing, and is a choice all the same.
for (const choice of split) choice.addEventListener("click", () => (isChosen = true));
size.addEventListener("input", () => (isChosen = true));
form.addEventListener("input", show);
