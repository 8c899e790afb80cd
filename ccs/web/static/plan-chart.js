// The canvas: what part of the plan it shows, its axes, and what lies under a point.

import { STYLES, outline } from "./plan-styles.js";

const AXIS = 30;
const COLOURS = ["card", "sunken", "line", "ink", "faint", "accent", "bad", "hollow", ...Object.keys(STYLES)];
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export class Chart {
  plan = { rows: [], bars: [] };
  /** Seconds across, and units down. */
  view = { start: 0, span: 3600, top: 0, units: 1 };
  mine = null;
  marked = null;
  selection = null;
  gutter = 60;
  skew = 0;
  #painted = null;
  #isPainting = false;
  #isStale = false;
  #frame = 0;

  constructor(canvas, clock) {
    Object.assign(this, { canvas, clock, pen: canvas.getContext("2d", { alpha: false }) });
    this.painter = new Worker("/static/plan-painter.js", { type: "module" });
    this.painter.onmessage = ({ data }) => {
      this.#painted?.picture.close();
      [this.#painted, this.#isPainting] = [data, false];
      this.#isStale ? this.repaint() : this.redraw();
    };
    this.painter.onerror = ({ message }) => reportError(new Error(`The bars cannot be painted: ${message}`));
    this.measure();
    new ResizeObserver(() => this.measure()).observe(canvas);
  }

  get now() { return Date.now() / 1000 + this.skew; }
  get units() { return this.plan.rows.length ? this.plan.rows.at(-1).top + this.plan.rows.at(-1).height : 1; }
  get across() { return Math.max(1, this.width - this.gutter); }
  get down() { return Math.max(1, this.height - AXIS); }
  x(time) { return this.gutter + ((time - this.view.start) / this.view.span) * this.across; }
  y(unit) { return AXIS + ((unit - this.view.top) / this.view.units) * this.down; }
  timeAt(x) { return this.view.start + ((x - this.gutter) / this.across) * this.view.span; }
  unitAt(y) { return this.view.top + ((y - AXIS) / this.down) * this.view.units; }
  isOnAxis({ x, y }) { return x < this.gutter || y < AXIS; }
  rowAt(y) { return this.plan.rows.findLast((row) => row.top <= this.unitAt(y)) ?? this.plan.rows[0]; }

  barAt(point) {
    if (this.isOnAxis(point)) return null;
    const [time, unit] = [this.timeAt(point.x), this.unitAt(point.y)];
    const slack = this.view.span / this.across / 2; // Each bar is at least a pixel wide.
    const covers = ({ bands }) => bands.some((edge, at) => at % 2 === 0 && edge <= unit && unit < bands[at + 1]);
    return this.plan.bars.findLast((bar) => bar.start - slack <= time && time < bar.end + slack && covers(bar)) ?? null;
  }

  measure() {
    const style = getComputedStyle(this.canvas);
    this.colours = Object.fromEntries(COLOURS.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
    Object.assign(this, { font: style.fontFamily, ratio: devicePixelRatio });
    Object.assign(this, { width: this.canvas.clientWidth, height: this.canvas.clientHeight });
    this.repaint();
  }

  load(json) {
    this.painter.postMessage({ json });
    this.plan = JSON.parse(json);
    const { rows } = this.plan;
    this.firsts = rows.filter((row, at) => row.partition !== rows[at - 1]?.partition);
    this.margin = this.firsts.length > 1 ? 22 : 0;
    const longest = rows.reduce((most, row) => Math.max(most, row.name.length), 0);
    this.gutter = this.margin + clamp(16 + 7 * longest, 36, 130);
  }

  show(changes) {
    const view = { ...this.view, ...changes };
    view.span = clamp(view.span, 20, 5 * 365 * 86400);
    view.start = clamp(view.start, this.now - 0.9 * view.span, this.now + 10 * 365 * 86400);
    view.units = clamp(view.units, Math.min(1, this.units), this.units);
    view.top = clamp(view.top, 0, this.units - view.units);
    this.view = view;
    this.repaint();
  }

  pan(right, down) {
    const { start, span, top, units } = this.view;
    this.show({ start: start - (right / this.across) * span, top: top - (down / this.down) * units });
  }

  /** What lies under the point stays there. */
  zoom(inTime, inNodes, { x, y }) {
    const [time, unit] = [this.timeAt(x), this.unitAt(y)];
    this.show({ span: this.view.span / inTime, units: this.view.units / inNodes });
    this.pan(x - this.x(time), y - this.y(unit));
  }

  /** The bars have to be painted anew. Until then, the last picture is stretched to fit. */
  repaint() {
    this.#isStale = true;
    this.redraw();
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.#isStale && !this.#isPainting) this.#order();
      this.#draw();
    });
  }

  #order() {
    const { view, ratio, colours, font, mine } = this;
    const [width, height] = [this.across, this.down].map((length) => Math.max(1, Math.round(length * ratio)));
    this.painter.postMessage({ scene: { view, width, height, ratio, colours, font, mine } });
    [this.#isPainting, this.#isStale] = [true, false];
  }

  #draw() {
    const { pen, canvas, ratio, colours, width, height } = this;
    const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    pen.setTransform(ratio, 0, 0, ratio, 0, 0);
    Object.assign(pen, { font: `12px ${this.font}`, textBaseline: "middle", imageSmoothingEnabled: false });
    this.#fill(colours.card, 0, 0, width, height);
    if (!this.plan.rows.length) return;
    const ticks = this.clock.ticks(this.view.start, this.view.span, this.across / 84);
    const rows = this.plan.rows.filter((row) => this.y(row.top + row.height) > AXIS && this.y(row.top) < height);
    this.#drawGround(ticks, rows);
    this.#drawBars();
    this.#drawNodes(rows);
    this.#drawTimes(ticks);
  }

  #drawGround(ticks, rows) {
    const { colours, width, height } = this;
    for (const { time, isDay } of ticks) this.#fill(isDay ? colours.line : colours.sunken, Math.round(this.x(time)), 0, 1, height);
    for (const row of rows) {
      const [top, bottom] = [this.y(row.top), this.y(row.top + row.height)];
      if (row.down) this.#fill(colours.line, 0, top, width, Math.max(1, bottom - top));
      else if (bottom - top > 12) this.#fill(colours.sunken, 0, Math.round(bottom) - 1, width, 1);
    }
  }

  #drawBars() {
    const { pen, colours, width, height, marked, selection, plan } = this;
    const area = (start, end, top, bottom) => [this.x(start), this.y(top), this.x(end) - this.x(start), this.y(bottom) - this.y(top)];
    if (this.#painted) {
      const { picture, view } = this.#painted;
      pen.drawImage(picture, ...area(view.start, view.start + view.span, view.top, view.top + view.units));
    }
    for (const row of this.firsts.slice(1)) this.#fill(colours.faint, 0, Math.round(this.y(row.top)) - 1, width, 1);
    pen.globalAlpha = 0.35;
    this.#fill(colours.card, 0, 0, Math.max(0, this.x(this.now)), height);
    pen.globalAlpha = 1;
    if (plan.completeUntil && this.x(plan.completeUntil) < width) {
      const left = Math.max(this.gutter, this.x(plan.completeUntil));
      this.#fill(colours.sunken, left, 0, width, height);
      this.#write("What starts later is not drawn.", left + 12, AXIS + 20, colours.faint, "left");
    }
    for (let at = 0; at < marked?.bands.length; at += 2) {
      const [left, top, wide, high] = area(marked.start, marked.end, marked.bands[at], marked.bands[at + 1]);
      outline(pen, left - 2, top - 2, wide + 3, high + 3, colours.accent, 2);
    }
    if (selection) {
      const chosen = area(selection.start, selection.end, selection.top, selection.bottom);
      pen.globalAlpha = 0.25;
      this.#fill(colours.accent, ...chosen);
      pen.globalAlpha = 1;
      outline(pen, ...chosen, colours.accent, 2);
    }
  }

  #drawNodes(rows) {
    const { pen, colours, gutter, height } = this;
    this.#fill(colours.card, 0, 0, gutter, height);
    this.#fill(colours.line, gutter - 1, 0, 1, height);
    let free = AXIS + 6;
    for (const row of rows) {
      const middle = (Math.max(AXIS, this.y(row.top)) + Math.min(height, this.y(row.top + row.height))) / 2;
      if (this.firsts.includes(row)) free = Math.max(AXIS, this.y(row.top)) + 6;
      const next = this.firsts.find((first) => first.top > row.top);
      if (middle < free || (next && middle > this.y(next.top) - 6) || middle > height - 6) continue;
      this.#write(row.name, gutter - 8, middle, row.down ? colours.bad : colours.faint, "right", gutter - this.margin - 12);
      free = middle + (this.y(row.top + row.height) - this.y(row.top) < 14 ? 28 : 14);
    }
    if (!this.margin) return;
    this.firsts.forEach((row, at) => {
      const top = Math.max(AXIS, this.y(row.top));
      const bottom = Math.min(height, this.y(this.firsts[at + 1]?.top ?? this.units));
      if (at) this.#fill(colours.faint, 0, Math.round(this.y(row.top)) - 1, gutter, 1);
      if (bottom - top < pen.measureText(row.partition).width + 4) return;
      pen.save();
      pen.translate(13, (top + bottom) / 2);
      pen.rotate(-Math.PI / 2);
      this.#write(row.partition, 0, 0, colours.ink, "center");
      pen.restore();
    });
  }

  #drawTimes(ticks) {
    const { colours, width, height, gutter } = this;
    const now = Math.round(this.x(this.now));
    this.#fill(colours.card, 0, 0, width, AXIS);
    this.#fill(colours.line, 0, AXIS - 1, width, 1);
    for (const { time, text, isDay } of ticks) {
      const x = this.x(time);
      const room = Math.min(Math.abs(x - now) - 18, width - x) - this.pen.measureText(text).width / 2;
      if (room > 0) this.#write(text, x, AXIS / 2, isDay ? colours.ink : colours.faint, "center");
    }
    if (now < gutter) return;
    this.#fill(colours.bad, now, AXIS - 6, 1, height);
    this.#write("now", now, AXIS / 2, colours.bad, "center");
  }

  #fill(colour, ...area) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(...area);
  }

  #write(text, x, y, fillStyle, textAlign, most) {
    Object.assign(this.pen, { fillStyle, textAlign });
    this.pen.fillText(text, x, y, most);
  }
}
