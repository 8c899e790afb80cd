// The plan's page: keeps the chart fed, and answers its controls.

import { $, element, every, fill, goTo, look, toast } from "./app.js";
import { Chart } from "./plan-chart.js";
import { listen } from "./plan-gestures.js";
import { STYLES, box, fillsFor, outline } from "./plan-styles.js";
import { clockOf, duration, stepOf } from "./plan-times.js";

const PAST = 0.06; // The part of the width that lies before now.
const [canvas, details, dialog] = ["#chart", "#details", "#reserve"].map((id) => $(id));
const clock = clockOf(canvas.dataset.zone);
export const chart = new Chart(canvas, clock);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number > 0 && number <= 1 ? "" : "s"}`;
const pathOf = (bar) => `/requests/${bar.ref}`;

let tag = "";
let fitted = null; // The view as long as the user has not moved it.
let changedAt = performance.now(); // Another page may just have changed the plan.
let told = {}; // The start of the bar that was marked last.
let lastNow = chart.now;

async function refresh() {
  const { start, span } = chart.view;
  const query = new URLSearchParams({ until: tag ? Math.ceil(start + span) : 0 });
  if (changedAt) query.set("changed", "");
  const [asked, response] = [changedAt, await look(`/plan.json?${query}`, { headers: { "If-None-Match": tag } })];
  if (!response) return;
  if (changedAt === asked) changedAt = 0;
  chart.skew = Number(response.headers.get("X-CCS-Now")) - Date.now() / 1000;
  const isUnmoved = !tag || chart.view === fitted;
  if (response.status === 200) {
    chart.load(await response.text());
    tag = response.headers.get("ETag");
    mark(chart.plan.bars.find((bar) => bar.ref === chart.marked?.ref));
    summarize();
  }
  const [passed, ideal] = [chart.now - lastNow, idealSpan()];
  lastNow = chart.now;
  if (chart.selection) return chart.repaint();
  if (isUnmoved) fit(fitted && ideal < 2 * span && (ideal > span / 3 || chart.plan.omitted) ? span : ideal);
  else chart.show({ start: chart.view.start + (chart.view.start < chart.now ? passed : 0) });
}

function summarize() {
  const { bars, rows, omitted, busy } = chart.plan;
  const running = bars.filter((bar) => bar.start <= chart.now).length;
  const [now, ahead] = [running, bars.length + omitted - running].map((number) => number.toLocaleString("en"));
  const down = rows.filter((row) => row.down).length;
  const nodes = count(rows.length, "node") + (down ? ` (${down} out)` : "");
  $("#summary").textContent = `${nodes} · ${Math.round(100 * busy)}% busy · ${now} running · ${ahead} ahead`;
  $("#nothing").hidden = bars.length + omitted > 0;
  highlight();
}

function highlight() {
  const hasOthers = chart.plan.bars.some((bar) => bar.user !== canvas.dataset.user);
  chart.mine = $("#mine").checked && hasOthers ? canvas.dataset.user : null;
  chart.repaint();
}

/** Most bars fit in, but one far reservation does not squeeze the rest. */
function idealSpan() {
  const { bars, completeUntil } = chart.plan;
  const ends = bars.filter((bar) => bar.style !== "background").map((bar) => bar.end);
  const end = Float64Array.from(ends).sort()[Math.floor(Math.min(600, 0.9 * ends.length))];
  return end ? Math.max(120, 1.25 * (Math.min(end, completeUntil ?? end) - chart.now)) : 6 * 3600;
}

function fit(span) {
  chart.show({ span, start: chart.now - PAST * span, top: 0, units: chart.units });
  fitted = chart.view;
}

function tell(point, ...lines) {
  details.replaceChildren(...lines.map((line) => element("div", {}, line)));
  if (!point) return;
  const place = (at, size, room) => `${Math.max(4, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  details.style.left = place(point.x, details.offsetWidth, chart.width);
  details.style.top = place(point.y, details.offsetHeight, chart.height);
}

/** A bar lies where its slot is now. The two starts that people are told come from its record. */
function startOf(bar) {
  if (told.ref !== bar.ref || performance.now() > told.until) {
    const line = told.ref === bar.ref ? told.line : element("span", { className: "start" }, "Starts …");
    told = { ref: bar.ref, line, until: performance.now() + 2000 };
    setTimeout(async () => {
      const response = chart.marked?.ref === bar.ref && (await look(`${pathOf(bar)}/start`));
      if (response?.ok) line.textContent = await response.text();
      else if (told.line === line) told = {};
    }, 100); // A pointer that only passes over a bar asks nothing.
  }
  return told.line;
}

/** Without a point, the details stay where they are. */
function mark(bar, point) {
  const wasMarked = chart.marked;
  chart.marked = bar ?? null;
  chart.redraw();
  if (!bar) return wasMarked && tell(null);
  const size = [count(bar.nodes, "node"), count(bar.cpus, "CPU"), bar.gpus && count(bar.gpus, "GPU")];
  const isEndless = bar.style === "background";
  const mayMove = bar.mayMove && bar.start > chart.now;
  const until = isEndless ? "" : ` to ${clock.near(bar.end, bar.start)} (${duration(bar.end - bar.start)})`;
  tell(
    point,
    element("a", { href: pathOf(bar), tabIndex: -1 }, `${bar.ref} ${bar.name}`),
    `${bar.user} · ${size.filter(Boolean).join(", ")}`,
    ...(mayMove ? [`For ${duration(bar.end - bar.start)}`, startOf(bar)] : [`From ${clock.near(bar.start, chart.now)}${until}`]),
    element("span", { className: "faint" }, STYLES[bar.style].means + (bar.inside ? `, in reservation ${bar.inside}` : "")),
  );
}

function hover(point) {
  const bar = point && chart.barAt(point);
  const row = point && !bar && chart.plan.rows.length && chart.unitAt(point.y) >= chart.view.top && chart.rowAt(point.y);
  details.classList.remove("pinned");
  tell(null);
  mark(bar, point);
  if (row && (row.down || point.x < chart.gutter)) tell(point, `${row.name}, in ${row.partition}`, row.down ?? "");
  if (point) canvas.style.cursor = bar ? "pointer" : chart.isOnAxis(point) ? "grab" : "crosshair";
}

/** Snaps to round times, and to whole nodes of one partition, or to CPUs of one shared node. */
function select(from, to) {
  hover(null);
  chart.selection = null;
  if (!from) return;
  const step = stepOf((8 * chart.view.span) / chart.across);
  const [early, late] = [from.x, to.x].sort((a, b) => a - b).map((x) => clock.round(chart.timeAt(x), step));
  const start = Math.max(early, Math.floor(chart.now));
  const end = start + Math.max(step, Math.round((late - start) / step) * step);
  const [first, last] = [from, to].map(({ y }) => chart.rowAt(y));
  const [high, low] = [first.top, last.top].sort((a, b) => a - b);
  const rows = chart.plan.rows.filter((row) => row.partition === first.partition && high <= row.top && row.top <= low);
  const selection = { start, end, rows, top: rows[0].top, bottom: rows.at(-1).top + rows.at(-1).height };
  if (first === last && first.lanes > 1) {
    const lane = first.height / first.lanes;
    const lanes = [from, to].map(({ y }) => Math.max(0, Math.min(first.lanes - 1, Math.floor((chart.unitAt(y) - first.top) / lane))));
    selection.cpus = Math.abs(lanes[0] - lanes[1]) + 1;
    selection.top += Math.min(...lanes) * lane;
    selection.bottom = selection.top + selection.cpus * lane;
  }
  chart.selection = selection;
  const size = selection.cpus ? count(selection.cpus, "CPU") : count(rows.length, "node");
  tell(to, `${size} for ${duration(end - start)}`, `From ${clock.near(start, chart.now)}`);
}

function reserve() {
  const { start, end, rows, cpus } = chart.selection ?? {};
  const chosen = rows && { on: folded(rows.map((row) => row.name)), nodes: rows.length, time: duration(end - start) };
  const at = !rows ? "" : start <= chart.now ? "now" : clock.typed(start);
  $("#draw").ariaPressed = "false";
  tell(null);
  dialog.showModal();
  $(".answer", dialog).replaceChildren();
  fill($("form", dialog), { on: "", nodes: 1, time: "1h", name: "", ...chosen, cpus: cpus ?? "", at });
  $("[name=name]", dialog).focus();
}

/** n1, n2 and n3 as n[1-3]. */
function folded(names) {
  const runs = [];
  for (const name of names) {
    const [, stem, digits] = name.match(/^(.*?)(\d{0,9})$/);
    const run = runs.at(-1);
    const next = run?.last && String(Number(run.last) + 1).padStart(run.first.length, "0");
    if (digits && run?.stem === stem && digits === next) run.last = digits;
    else runs.push({ stem, first: digits, last: digits });
  }
  return runs.map(({ stem, first, last }) => stem + (first === last ? first : `[${first}-${last}]`)).join(",");
}

function step(by) {
  const bars = chart.plan.bars.toSorted((a, b) => a.start - b.start || a.bands[0] - b.bands[0]);
  const at = chart.marked ? bars.indexOf(chart.marked) + by : bars.findIndex((bar) => bar.end > chart.view.start);
  const bar = bars[at];
  if (!bar) return;
  const { start, span, top, units } = chart.view;
  if (bar.start > start + 0.9 * span || bar.end < start) chart.show({ start: bar.start - span / 4 });
  if (bar.bands[0] < top || bar.bands[0] >= top + units) chart.show({ top: bar.bands[0] - units / 4 });
  mark(bar, { x: Math.max(chart.gutter, chart.x(bar.start)), y: Math.min(chart.height, chart.y(bar.bands[1])) });
}

function zoom(inTime, inNodes = 1) {
  const x = chart.view.start < chart.now ? chart.x(chart.now) : chart.gutter + chart.across / 2;
  chart.zoom(inTime, inNodes, { x, y: chart.height / 2 });
}

function drawLegend() {
  const { colours, ratio } = chart;
  const entry = (name, title, draw) => {
    const swatch = element("canvas", { width: 24 * ratio, height: 14 * ratio });
    draw(swatch.getContext("2d"), 0, 0, swatch.width, swatch.height);
    return element("li", { title }, swatch, name);
  };
  const entries = Object.entries(STYLES).map(([style, { name, means }]) =>
    entry(name, means, (pen, ...area) => box(pen, ...area, style, fillsFor(pen, colours, ratio)[style], colours)),
  );
  const mine = entry("Mine", "Yours, among those of others", (...args) => outline(...args, colours.ink, 2 * ratio));
  $("#legend").replaceChildren(...entries, mine);
}

const KEYS = {
  ArrowLeft: () => chart.pan(chart.across / 8, 0),
  ArrowRight: () => chart.pan(-chart.across / 8, 0),
  ArrowUp: () => chart.pan(0, chart.down / 8),
  ArrowDown: () => chart.pan(0, -chart.down / 8),
  "+": () => zoom(1.5),
  "=": () => zoom(1.5),
  "-": () => zoom(1 / 1.5),
  "]": () => zoom(1, 1.5),
  "[": () => zoom(1, 1 / 1.5),
  Home: () => fit(idealSpan()),
  n: () => step(1),
  p: () => step(-1),
  r: reserve,
  Enter: () => chart.marked && goTo(pathOf(chart.marked)),
  Escape: () => select(null),
};

canvas.addEventListener("keydown", (event) => {
  const isShortcut = event.metaKey || event.ctrlKey !== event.altKey; // Both at once are AltGr.
  if (isShortcut || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
listen(chart, {
  hover,
  select,
  selected: () => chart.selection && reserve(),
  maySelect(point, { pointerType, button, shiftKey }) {
    if (chart.isOnAxis(point) || button || shiftKey) return false;
    const isFree = (chart.barAt(point)?.style ?? "background") === "background";
    return $("#draw").ariaPressed === "true" || (pointerType !== "touch" && isFree && chart.timeAt(point.x) > chart.now);
  },
  tap(point, isTouch) {
    hover(point);
    if (isTouch) details.classList.add("pinned");
    else KEYS.Enter();
  },
});
$("#zoom-in").onclick = KEYS["+"];
$("#zoom-out").onclick = KEYS["-"];
$("#fit").onclick = KEYS.Home;
$("#all").onclick = () => {
  const span = Math.max(120, 1.1 * ((chart.plan.end ?? 0) - chart.now));
  chart.show({ span, start: chart.now - PAST * span, top: 0, units: chart.units });
};
$("#mine").onchange = highlight;
$("#draw").onclick = ({ currentTarget: button, detail: clicks }) => {
  if (!clicks) return reserve(); // By keyboard.
  button.ariaPressed = String(button.ariaPressed !== "true");
  if (button.ariaPressed === "true") toast("Drag over the nodes and the time that you want.");
};
$("#dismiss").onclick = () => dialog.close();
dialog.onclose = () => select(null);
document.addEventListener("changed", () => (changedAt = performance.now()));
matchMedia("(prefers-color-scheme: dark)").onchange = () => (chart.measure(), drawLegend());

drawLegend();
await refresh();
every(1000, refresh);
