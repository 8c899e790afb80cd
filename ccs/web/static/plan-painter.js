// A worker that paints the bars. However many there are, the page only moves a finished picture.

import { STYLES, box, fillsFor, outline } from "./plan-styles.js";

const pen = new OffscreenCanvas(1, 1).getContext("2d");
let bars = [];

onmessage = ({ data: { json, scene } }) => {
  if (json) {
    bars = JSON.parse(json).bars;
    return;
  }
  paint(scene);
  const picture = pen.canvas.transferToImageBitmap();
  postMessage({ picture, view: scene.view }, [picture]);
};

function paint({ view, width, height, ratio, colours, font, mine }) {
  Object.assign(pen.canvas, { width, height });
  Object.assign(pen, { font: `${12 * ratio}px ${font}`, textBaseline: "middle" });
  const fills = fillsFor(pen, colours, ratio);
  const x = (time) => Math.round(Math.max(-4, Math.min(width + 4, ((time - view.start) / view.span) * width)));
  const y = (unit) => Math.round(Math.max(-4, Math.min(height + 4, ((unit - view.top) / view.units) * height)));
  const gap = Math.round(ratio);
  for (const bar of bars) {
    const [lead, trail] = [bar.lead ?? 0, bar.trail ?? 0];
    if (bar.start - lead > view.start + view.span || bar.end + trail < view.start) continue;
    const left = x(bar.start);
    const across = x(bar.end) - left;
    const wide = across > 3 * gap ? across - gap : Math.max(1, across);
    let isSeen = false;
    for (let at = 0; at < bar.bands.length; at += 2) {
      let top = y(bar.bands[at]);
      let high = y(bar.bands[at + 1]) - top;
      if (top > height || top + high < 0 || (!high && isSeen)) continue;
      high = high > 3 * gap ? high - gap : Math.max(1, high);
      if (bar.inside && high > 10 * gap) [top, high] = [top + 3 * gap, high - 6 * gap];
      if (lead || trail) {
        pen.fillStyle = colours.maintenance;
        pen.fillRect(x(bar.start - lead), top + high / 3, x(bar.end + trail) - x(bar.start - lead), high / 3);
      }
      box(pen, left, top, wide, high, bar.style, fills[bar.style], colours);
      if (bar.user === mine) outline(pen, left, top, wide, high, colours.ink, (high > 14 * gap ? 2 : 1) * gap);
      if (high >= 14 * ratio && wide >= 24 * ratio) label(bar, left, top, wide, high, ratio, colours);
      isSeen = true;
    }
  }
}

function label(bar, left, top, wide, high, ratio, colours) {
  const start = Math.max(0, left) + 7 * ratio;
  const room = left + wide - start - 4 * ratio;
  const fits = (text) => pen.measureText(text).width <= room;
  const text = [`${bar.ref} ${bar.name}`, bar.name, bar.ref].find((it) => it && fits(it));
  if (!text) return;
  const middle = top + Math.min(high / 2, 12 * ratio);
  if (STYLES[bar.style].mark) {
    pen.fillStyle = colours[bar.style];
    pen.fillRect(start - 2 * ratio, middle - 5 * ratio, pen.measureText(text).width + 4 * ratio, 10 * ratio);
  }
  pen.fillStyle = colours.ink;
  pen.fillText(text, start, middle + ratio / 2);
}
