// A query's values over time, over their usual band if the query selects one.

import { Chart, colour, label } from "./chart.js";
import { element, refresh } from "./dom.js";
import * as format from "./format.js";
import { bySeries, isOutside, roles, stretches, withBandColumns } from "./series.js";
import { field, note, offer } from "./widgets.js";

/** @import { Layout, Row } from "./api.js" */
/** @import { Trace } from "./chart.js" */
/** @import { Roles } from "./series.js" */

const SERIES_DRAWN_MAX = 8;
const POINTS_SHOWN = 336;
const SERIES_OFFERED_MAX = 1000;
/** A series has the prefix in the list of choices, so that no name can pass for "several". */
const ONE = "=";

export class Values {
  #value = element("select", { onchange: () => this.#draw() });
  #series = element("select", { onchange: () => this.#draw() });
  #fields = [field("Value", this.#value), field("Series", this.#series)];
  #remark = element("div");
  #draw = () => {};
  /** What the user has chosen to see, which is null for all. @type {number[] | null | undefined} */
  #zoom;
  #chart;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#chart = new Chart("The values over time. The table has the same rows.", signal);
    this.#chart.onZoom = (rangeMs) => (this.#zoom = rangeMs ?? null);
    this.#chart.element.classList.add("tall");
    const toolbar = element("div", { class: "row inline" }, this.#fields);
    this.element = element("div", { class: "stack" }, toolbar, this.#chart.element, this.#remark);
  }

  /** Draws rows, and tells whether they have anything to draw. @param {Layout} layout @param {Row[]} rows */
  show(layout, rows) {
    [layout, rows] = withBandColumns(layout, rows);
    const found = roles(layout, rows);
    const [{ time, values }, series] = [found, bySeries(rows, found)];
    if (!time || !values[0]) return false;
    const ranked = rank(series, values[0], found).slice(0, SERIES_OFFERED_MAX);
    const several = series.size > SERIES_DRAWN_MAX ? `${SERIES_DRAWN_MAX} of ${series.size}` : "All";
    const sorted = ranked.toSorted(new Intl.Collator("en", { numeric: true }).compare);
    const choices = sorted.map((name) => /** @type {[string, string]} */ ([ONE + name, name]));
    const hasGuide = Boolean(found.usual ?? found.band);
    offer(this.#series, [["", several], ...choices], hasGuide ? ONE + ranked[0] : "");
    offer(this.#value, [...values.map((name) => /** @type {[string, string]} */ ([name, name]))]);
    this.#fields.forEach((field, index) => (field.hidden = (index === 0 ? values.length : series.size) < 2));
    const hint = "Select usual, low and high beside a value to see it over its usual band.";
    refresh(this.#remark, note("Drag to zoom, and double-click to see it all. ", !hasGuide && hint));
    this.#draw = () => {
      const names = this.#series.value
        ? [this.#series.value.slice(ONE.length)]
        : ranked.slice(0, SERIES_DRAWN_MAX);
      const value = this.#value.value;
      const traces = (/** @type {string} */ name) => {
        const parts = stretches(series.get(name) ?? [], time, layout.step_ms === 1 ? null : layout.step_ms);
        const own = { ...line(parts, time, value), name: label(names.length > 1 ? name : value) };
        return names.length === 1 && value === values[0] ? overGuides(own, parts, value, found) : [own];
      };
      const times = (series.get(names[0] ?? "") ?? []).map((row) => `${row[time]}`);
      this.#chart.draw(() => [
        names.toSorted().flatMap(traces),
        { showlegend: true, xaxis: this.#axis(times) },
      ]);
    };
    this.#draw();
    return true;
  }

  /** A long series shows its latest part, over a slider that has all of it. @param {string[]} times */
  #axis(times) {
    if (times.length <= POINTS_SHOWN * 1.5) return {};
    const latest = [times.at(-POINTS_SHOWN), times.at(-1)];
    const range = this.#zoom === null ? [times[0], times.at(-1)] : (this.#zoom?.map(format.time) ?? latest);
    return { range, rangeslider: { thickness: 0.16, bgcolor: colour("card") } };
  }
}

/**
 * The names of the series, first those that were most often outside their band, and then the longest.
 * @param {Map<string, Row[]>} series
 * @param {string} value
 * @param {Roles} roles
 */
function rank(series, value, roles) {
  const outside = (/** @type {Row[]} */ rows) => rows.filter((row) => isOutside(row, value, roles)).length;
  const weighed = [...series].map(([name, rows]) => ({ name, outside: outside(rows), length: rows.length }));
  return weighed
    .sort((one, other) => other.outside - one.outside || other.length - one.length)
    .map(({ name }) => name);
}

/**
 * A line that breaks between the parts. A part of one row shows as a dot.
 * @param {Row[][]} parts
 * @param {string} time
 * @param {string} value
 * @returns {Trace}
 */
function line(parts, time, value) {
  const column = (/** @type {string} */ name) =>
    parts.flatMap((rows) => [...rows.map((row) => row[name]), null]);
  const [x, y] = /** @type {[string[], number[]]} */ ([column(time), column(value)]);
  const hasDots = x.length < 60 || parts.some((rows) => rows.length === 1);
  const isDotted = hasDots && x.length < 3000;
  return { x, y, mode: isDotted ? "lines+markers" : "lines", line: { width: 1.5 }, marker: { size: 4 } };
}

/**
 * A line over its band and its usual value, with a mark wherever it leaves the band.
 * @param {Trace} own
 * @param {Row[][]} parts
 * @param {string} value
 * @param {Roles} roles
 */
function overGuides(own, parts, value, roles) {
  const { time = "", usual, band } = roles;
  /** @type {Trace[]} */
  const traces = [{ ...own, line: { ...own.line, color: colour("accent") } }];
  if (usual && usual !== value) {
    const style = { width: 1, color: colour("guide") };
    traces.unshift({ ...line(parts, time, usual), name: label(usual), line: style, marker: { size: 3 } });
  }
  if (band) {
    const edge = (/** @type {Row[]} */ rows, /** @type {string} */ name) =>
      rows
        .filter((row) => typeof row[name] === "number")
        .map((row) => ({ time: row[time], edge: row[name] }));
    const outlines = parts.map((rows) => [...edge(rows, band[0]), ...edge(rows, band[1]).reverse()]);
    const paint = { fillcolor: colour("band"), line: { width: 0 }, name: "usual band" };
    traces.unshift({
      ...line(outlines, "time", "edge"),
      ...paint,
      mode: "lines",
      fill: "toself",
      hoverinfo: "skip",
    });
    const outside = parts.flat().filter((row) => isOutside(row, value, roles));
    const marks = { name: "outside it", marker: { size: 5, color: colour("bad") } };
    traces.push({ ...line([outside], time, value), ...marks, mode: "markers", hoverinfo: "skip" });
  }
  return traces;
}
