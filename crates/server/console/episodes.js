// When an alert on a query would have fired, as the server works it out.

import * as api from "./api.js";
import { Chart, colour, label } from "./chart.js";
import { element, fill } from "./dom.js";
import * as format from "./format.js";
import { TABLE_ROWS_MAX, field, note, problem, rowsTable } from "./widgets.js";

/** @import { Row } from "./api.js" */

const SERIES_DRAWN_MAX = 16;
const EPISODES_MAX = 20_000;

/** The fields for how long a condition must hold, and how long it may lapse. */
export class RuleFields {
  #for = element("input", { name: "for", size: 8, placeholder: "0s" });
  #hold = element("input", { name: "hold", size: 8, placeholder: "one step" });
  element = element(
    "div",
    { class: "row inline" },
    field("Fires after", this.#for),
    field("Resolves after", this.#hold),
  );

  get words() {
    return { for: this.#for.value.trim() || undefined, hold: this.#hold.value.trim() || undefined };
  }
}

export class Episodes {
  #outcome = element("div", { class: "stack" });
  #asking = new AbortController();
  #chart;

  /** @param {object} json The query. @param {RuleFields} rule @param {AbortSignal} signal */
  constructor(json, rule, signal) {
    this.#chart = new Chart("When each key fired. The table below has the same.", signal);
    this.element = element("div", { class: "stack" }, rule.element, this.#outcome);
    this.load = async () => {
      this.#asking.abort();
      this.#asking = new AbortController();
      const either = AbortSignal.any([signal, this.#asking.signal]);
      fill(this.#outcome, note("Running…"));
      try {
        this.#show(await api.rows({ ...json, ...rule.words, episodes: true }, either, EPISODES_MAX));
      } catch (error) {
        if (!either.aborted) fill(this.#outcome, problem(error));
      }
    };
    rule.element.addEventListener("change", this.load, { signal });
  }

  /** @param {Row[]} episodes The columns of the key, then `start`, `end` and `peak`. */
  #show(episodes) {
    const names = Object.keys(episodes[0] ?? {});
    const byKey = Map.groupBy(episodes, (row) =>
      names
        .slice(0, -3)
        .map((name) => format.cell(row[name]))
        .join(", "),
    );
    const drawn = [...byKey]
      .sort((one, other) => other[1].length - one[1].length)
      .slice(0, SERIES_DRAWN_MAX)
      .reverse();
    this.#chart.element.style.height = `${56 + 22 * drawn.length}px`;
    this.#chart.draw(() => timeline(drawn));

    const strength = (/** @type {Row} */ row) => Math.abs(Number(row.peak));
    const listed = new Set(
      episodes.toSorted((one, other) => strength(other) - strength(one)).slice(0, TABLE_ROWS_MAX),
    );
    const times = `${episodes.length > EPISODES_MAX ? "over " : ""}${format.count(episodes.length, "time")}`;
    const keys = byKey.size > 1 ? `, for ${format.count(byKey.size, "key")}` : "";
    const cut = byKey.size > drawn.length ? ` The chart has the ${drawn.length} that fire most.` : "";
    fill(
      this.#outcome,
      note(`An alert fires while its query has rows. This one would have fired ${times}${keys}.${cut}`),
      episodes.length > 0 && [
        this.#chart.element,
        rowsTable(
          episodes.filter((row) => listed.has(row)),
          names,
        ),
      ],
      episodes.length > listed.size && note(`These are the ${listed.size} with the highest peaks.`),
    );
  }
}

/** @param {[string, Row[]][]} series @returns {ReturnType<import("./chart.js").Figure>} */
function timeline(series) {
  const x = series.flatMap(([, episodes]) =>
    episodes.flatMap(({ start, end }) => [`${start}`, `${end}`, null]),
  );
  const y = series.flatMap(([, episodes], level) => episodes.flatMap(() => [level, level, null]));
  const color = colour("bad");
  const marker = { symbol: "line-ns", size: 9, line: { color, width: 2 } };
  const ticks = { tickvals: [...series.keys()], ticktext: series.map(([name]) => `${label(name)} `) };
  return [
    [{ x, y, mode: "lines+markers", line: { color, width: 12 }, marker, hoverinfo: "x" }],
    { hovermode: "closest", showlegend: false, yaxis: { ...ticks, range: [-0.6, series.length - 0.4] } },
  ];
}
