// When a query would have fired: each stretch of instants at which one of its series had a row.

import { Chart, colour, label } from "./chart.js";
import { element, fill } from "./dom.js";
import * as format from "./format.js";
import { bySeries, roles, stretches } from "./series.js";
import { TABLE_ROWS_MAX, note, table } from "./widgets.js";

/** @import { Layout, Row } from "./api.js" */
/** @typedef {{name: string, start: string, end: string, instants: number, peak: number | undefined}} Episode */

const SERIES_DRAWN_MAX = 16;

export class Episodes {
  element = element("div", { class: "stack" });
  #chart;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#chart = new Chart("When each series had rows. The table below has the same.", signal);
  }

  /** Lists the episodes of these rows, and counts them. @param {Layout} layout @param {Row[]} rows */
  show(layout, rows) {
    const found = roles(layout, rows);
    const [{ time = "" }, measure] = [found, found.score ?? found.values[0] ?? ""];
    const episodes = [...bySeries(rows, found)]
      .flatMap(([name, own]) =>
        stretches(own, time, layout.step_ms).map((part) => summarise(name, part, time, measure)),
      )
      .sort((one, other) => Date.parse(one.start) - Date.parse(other.start));
    const byCount = [...Map.groupBy(episodes, ({ name }) => name)].sort(
      (one, other) => other[1].length - one[1].length,
    );
    const drawn = byCount.slice(0, SERIES_DRAWN_MAX).reverse();
    this.#chart.element.style.height = `${56 + 22 * drawn.length}px`;
    this.#chart.draw(() => timeline(drawn));

    /** @type {Parameters<typeof table<Episode>>[1]} */
    const columns = [
      [found.key.join(", "), ({ name }) => name],
      ["From", ({ start }) => format.time(start)],
      ["To", ({ end }) => format.time(end)],
      ["Instants", ({ instants }) => format.count(instants), "number"],
      [measure && `Peak ${measure}`, ({ peak }) => format.cell(peak), "number"],
    ];
    const strongest = episodes.toSorted((one, other) => Math.abs(other.peak ?? 0) - Math.abs(one.peak ?? 0));
    const listed = new Set(strongest.slice(0, TABLE_ROWS_MAX));
    const others = byCount.length > 1 ? `, for ${format.count(byCount.length)} series` : "";
    const cut = byCount.length > drawn.length ? ` The chart has the ${drawn.length} that fire most.` : "";
    fill(
      this.element,
      note(
        `A query fires while it has rows. This one fired ${format.count(episodes.length, "time")}${others}.${cut}`,
      ),
      this.#chart.element,
      table(
        episodes.filter((episode) => listed.has(episode)),
        columns.filter(([title]) => title),
      ),
      episodes.length > TABLE_ROWS_MAX && note(`These are the ${TABLE_ROWS_MAX} with the highest peaks.`),
    );
    return episodes.length;
  }
}

/** @param {string} name @param {Row[]} rows @param {string} time @param {string} measure @returns {Episode} */
function summarise(name, rows, time, measure) {
  const numbers = rows.map((row) => row[measure]).filter((value) => typeof value === "number");
  const [peak] = numbers.sort((one, other) => Math.abs(other) - Math.abs(one));
  return { name, start: `${rows[0]?.[time]}`, end: `${rows.at(-1)?.[time]}`, instants: rows.length, peak };
}

/** @param {[string, Episode[]][]} series @returns {ReturnType<import("./chart.js").Figure>} */
function timeline(series) {
  const x = series.flatMap(([, episodes]) => episodes.flatMap(({ start, end }) => [start, end, null]));
  const y = series.flatMap(([, episodes], level) => episodes.flatMap(() => [level, level, null]));
  const color = colour("bad");
  const marker = { symbol: "line-ns", size: 9, line: { color, width: 2 } };
  const ticks = { tickvals: [...series.keys()], ticktext: series.map(([name]) => `${label(name)} `) };
  return [
    [{ x, y, mode: "lines+markers", line: { color, width: 12 }, marker, hoverinfo: "x" }],
    { hovermode: "closest", showlegend: false, yaxis: { ...ticks, range: [-0.6, series.length - 0.4] } },
  ];
}
