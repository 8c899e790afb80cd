// Unix times in the zone of the host that serves the page.

const STEPS = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 7, 14, 28, 91, 364].map((days) => days * 86400));

export function clockOf(timeZone) {
  const wall = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  const days = new Intl.DateTimeFormat("en-GB", { timeZone, weekday: "short", day: "numeric", month: "short" });
  const full = (time) => wall.format(time * 1000); // 2027-03-01 14:00:00
  const offset = (time) => Date.parse(`${full(time).replace(" ", "T")}Z`) / 1000 - Math.floor(time);
  const day = (time) => days.format(time * 1000).replace(",", "");
  const round = (time, step, how = Math.round) => {
    const near = how((time + offset(time)) / step) * step - offset(time);
    return step > 3600 ? near + offset(time) - offset(near) : near; // The clocks may change between.
  };
  const hour = (time) => full(time).slice(11, time % 60 ? 19 : 16);
  return {
    round,
    typed: (time) => `${full(time).slice(0, 10)} ${hour(time)}`,
    near: (time, now) => (day(time) === day(now) ? hour(time) : `${day(time)}, ${hour(time)}`),
    ticks(start, span, most) {
      const step = stepOf(span / most);
      const ticks = [];
      for (let at = start; at < start + span + step; at += step) {
        const time = round(at, step, Math.floor);
        const isDay = hour(time) === "00:00";
        if (time >= start && time !== ticks.at(-1)?.time) ticks.push({ time, isDay, text: isDay ? day(time) : hour(time) });
      }
      return ticks;
    },
  };
}

export const stepOf = (least) => STEPS.find((step) => step >= least) ?? STEPS.at(-1);

/** As ccs reads it: 1h30m. */
export function duration(seconds) {
  const parts = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]].map(([size, unit]) => {
    const count = Math.floor(seconds / size);
    seconds -= count * size;
    return count ? count + unit : "";
  });
  return parts.join("") || "0s";
}
