// Reads the mouse, the wheel and fingers, moves the chart, and tells the page the rest.

const SLACK = 4;

/** `on` has hover(point), tap(point, isTouch), select(from, to), selected() and maySelect(). */
export function listen(chart, on) {
  const { canvas } = chart;
  const pointers = new Map();
  let drag = null;
  const pointOf = ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1 || !chart.plan.rows.length) return;
    const from = pointOf(event);
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, from);
    drag = pointers.size > 1 ? { hasMoved: true } : { from, selects: on.maySelect(from, event) };
  });

  canvas.addEventListener("pointermove", (event) => {
    const [last, point] = [pointers.get(event.pointerId), pointOf(event)];
    if (!last) return on.hover(point);
    if (!drag.hasMoved && Math.hypot(point.x - drag.from.x, point.y - drag.from.y) < SLACK) return;
    drag.hasMoved = true;
    pointers.set(event.pointerId, point);
    if (drag.selects) return on.select(drag.from, point);
    on.hover(null);
    const other = [...pointers.values()].find((each) => each !== point);
    if (!other) return chart.pan(point.x - last.x, point.y - last.y);
    const stretch = (axis) => {
      const [before, after] = [last, point].map((each) => Math.abs(each[axis] - other[axis]));
      return Math.min(before, after) > 40 ? after / before : 1;
    };
    chart.zoom(stretch("x"), stretch("y"), other);
  });

  const lift = (event) => {
    if (!pointers.delete(event.pointerId) || pointers.size) return;
    if (event.type === "pointercancel") on.select(null);
    else if (!drag.hasMoved) on.tap(drag.from, event.pointerType === "touch");
    else if (drag.selects) on.selected();
  };
  canvas.addEventListener("pointerup", lift);
  canvas.addEventListener("pointercancel", lift);
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || on.hover(null));

  const onWheel = (event) => {
    event.preventDefault();
    const point = pointOf(event);
    const [right, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    const factor = Math.exp(-Math.max(-50, Math.min(50, down)) / (event.ctrlKey ? 100 : 250));
    if (event.shiftKey || Math.abs(right) > Math.abs(down)) chart.pan(-(right || down), 0);
    else if (event.ctrlKey) chart.zoom(factor, factor, point);
    else if (point.x < chart.gutter) chart.zoom(1, factor, point);
    else chart.zoom(factor, 1, point);
    on.hover(null);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}
