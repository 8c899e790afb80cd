// How each kind of bar looks. Each has its own pattern, so that none depends on colour.

const TILE = 8;
const line = (pen, ...points) => (pen.moveTo(points[0], points[1]), pen.lineTo(points[2], points[3]));
const rising = (pen) => [0, TILE, 2 * TILE].forEach((at) => line(pen, at + 1, -1, -1, at + 1));
const falling = (pen) => [-TILE, 0, TILE].forEach((at) => line(pen, at - 1, -1, at + TILE + 1, TILE + 1));

export const STYLES = {
  running: { name: "Running", means: "Runs now" },
  guaranteed: { name: "Guaranteed", means: "Starts no later than its promise", mark: rising },
  ordinary: { name: "Ordinary", means: "Planned, and may move", isHollow: true },
  fixed: { name: "Reserved", means: "Reserved", mark: falling },
  tentative: { name: "Tentative", means: "Lapses unless it is confirmed", mark: (pen) => line(pen, 4, 0, 4, TILE) },
  background: { name: "Preemptible", means: "Runs while nobody needs its place", mark: (pen) => pen.arc(4, 4, 0.8, 0, 7) },
  maintenance: { name: "Maintenance", means: "Maintenance", mark: (pen) => (rising(pen), falling(pen)) },
};

/** A fill for each style, for a pen that draws in device pixels. */
export function fillsFor(pen, colours, ratio) {
  const size = Math.round(TILE * ratio);
  const fill = (name, { mark }) => {
    if (!mark) return colours[name];
    const tile = new OffscreenCanvas(size, size).getContext("2d");
    tile.scale(size / TILE, size / TILE);
    tile.fillStyle = colours[name];
    tile.fillRect(0, 0, TILE, TILE);
    Object.assign(tile, { strokeStyle: colours.ink, globalAlpha: name === "background" ? 0.45 : 0.2, lineWidth: 1.2 });
    mark(tile);
    tile.stroke();
    return pen.createPattern(tile.canvas, "repeat");
  };
  return Object.fromEntries(Object.entries(STYLES).map(([name, style]) => [name, fill(name, style)]));
}

export function box(pen, left, top, width, height, style, fill, colours) {
  pen.fillStyle = fill;
  pen.fillRect(left, top, width, height);
  if (STYLES[style].isHollow && width > 5 && height > 5) {
    pen.fillStyle = colours.hollow;
    pen.fillRect(left + 1, top + 1, width - 2, height - 2);
  }
}

export function outline(pen, left, top, width, height, colour, thickness) {
  const edge = Math.min(thickness, width / 2, height / 2);
  Object.assign(pen, { strokeStyle: colour, lineWidth: edge });
  pen.strokeRect(left + edge / 2, top + edge / 2, width - edge, height - edge);
}
