// One stream: its figures, its history as a chart, what it holds, and what was rejected on the way in.

import * as api from "./api.js";
import { Chart, colour } from "./chart.js";
import { address, element, fill, refresh } from "./dom.js";
import { candidates, spanMs } from "./examples.js";
import * as format from "./format.js";
import { loadButton, outcomes } from "./load.js";
import { sqlInterval, sqlName, sqlText } from "./spell.js";
import { ask, button, card, figures, heading, note, offer, problem, rowsTable, table } from "./widgets.js";
import { Rates, kindBadge } from "./streams-page.js";

/** @import { Contents, Stream } from "./api.js" */

const REJECTS = "bifrons:rejects";
const CHART_POINTS_MAX = 600;
/** The chart takes no more than this share of the server's time. */
const CHART_SHARE = 0.05;

/** @type {import("./main.js").Page} */
export async function streamPage(main, signal, name) {
  const [kind, summary, details, rates] = [element("span"), element("div"), element("div"), new Rates()];
  const query = element("a", { class: "button primary", href: address("editor", name) }, "Query it");
  const [history, outcome] = [new History(signal), outcomes.get(name)];
  outcomes.delete(name);
  fill(
    main,
    heading(
      [name, kind],
      button("Delete", () => remove(name)),
      loadButton(signal, name),
      query,
    ),
    outcome && element("p", { class: "success", role: "status" }, outcome),
    summary,
    history.element,
    details,
  );
  let shown = "";
  await api.repeat(signal, async () => {
    const streams = await api.streams(signal);
    const stream = streams.find((each) => each.name === name);
    if (!stream) throw new api.Refusal(404, { error: `There is no stream "${name}".` });
    rates.observe(streams);
    refresh(kind, kindBadge(stream));
    refresh(summary, summaryOf(stream, rates));
    const allRejects = streams.find((each) => each.name === REJECTS)?.events ?? 0;
    if (shown === `${stream.events} ${allRejects}`) return history.catchUp();
    const contents = await api.contents(name, signal);
    history.update(stream, contents);
    const sql = `SELECT time, source, reason, text FROM ${sqlName(REJECTS)} WHERE stream = ${sqlText(name)}`;
    const rejects =
      allRejects > 0 ? await api.rows({ sql: `${sql} ORDER BY time DESC LIMIT 20` }, signal) : [];
    refresh(details, detailsOf(stream, contents, rejects));
    shown = `${stream.events} ${allRejects}`;
  });
}

/** @param {string} name */
async function remove(name) {
  await ask(
    "Delete the stream",
    [note(`This deletes "${name}" and all its events, for good.`)],
    "Delete",
    async () => {
      await api.call(api.path`api/streams/${name}`, { method: "DELETE" });
      location.hash = "#/streams";
    },
  );
}

/** @param {Stream} stream @param {Rates} rates */
function summaryOf(stream, rates) {
  const { events, segment_bytes: bytes, first_time: first } = stream;
  const future = stream.future_events > 0 ? `and ${format.count(stream.future_events)} from the future` : "";
  /** @type {Parameters<typeof figures>[0]} */
  const all = [
    ["Events", format.count(events), bytes > 0 ? `${format.size(bytes)} in segments` : ""],
    ["Rate", rates.of(stream), "while this page is open"],
    ["Time span", format.duration(spanMs(stream)), first ? `from ${first.slice(0, 10)}` : ""],
    ["Late events", format.count(stream.late_events), future || "behind the watermark"],
  ];
  return figures(stream.kind === "static_table" ? all.slice(0, 1) : all);
}

/** @param {Stream} stream @param {Contents} contents @param {api.Row[]} rejects */
function detailsOf({ kind, columns, time_column }, { newest, names }, rejects) {
  const type = (/** @type {api.Column} */ { name, type }) =>
    name === time_column ? `${type}, event time` : type;
  const schema = table(columns, [
    ["Column", ({ name }) => name],
    ["Type", type, "muted"],
  ]);
  const counts = table(names, [
    ["Name", ({ name }) => name],
    [kind === "rdf" ? "Events" : "Series", ({ count }) => format.count(count), "number"],
  ]);
  const none =
    "None. A bad record from a broker would be kept here. A file or request that has one is refused whole.";
  return element(
    "div",
    { class: "columns" },
    card("Newest events", newest[0] ? rowsTable(newest, Object.keys(newest[0])) : note("None yet.")),
    names.length > 0 ? card(kind === "rdf" ? "Predicates" : "Metrics", counts) : card("Schema", schema),
    card("Rejected records", rejects[0] ? rowsTable(rejects, Object.keys(rejects[0])) : note(none)),
  );
}

/** The number of events over time, or the mean of a column. A zoom asks the server for finer steps. */
class History {
  #measure = element("select", { "aria-label": "What to draw", onchange: () => this.#draw() });
  #remark = element("span", { class: "muted" });
  /** @type {Stream | undefined} */
  #stream;
  /** @type {number[] | undefined} */
  #rangeMs;
  #drawing = new AbortController();
  #restsUntilMs = 0;
  #isStale = false;
  #chart;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
    this.#chart = new Chart("The stream over time", signal);
    this.#chart.onZoom = (rangeMs) => {
      this.#rangeMs = rangeMs;
      this.#draw();
    };
    this.element = card(
      "",
      element("div", { class: "row" }, this.#measure, this.#remark),
      this.#chart.element,
    );
    this.element.hidden = true;
  }

  /** @param {Stream} stream @param {Contents} contents */
  update(stream, contents) {
    this.#stream = stream;
    this.element.hidden = stream.events === 0 || !stream.time_column;
    const values = stream.kind === "table" ? candidates(stream, contents).values : [];
    const means = values.map(
      (name) => /** @type {[string, string]} */ ([`avg(${sqlName(name)})`, `Mean ${name}`]),
    );
    offer(this.#measure, [...means, ["count(*)", "Events"]]);
    this.#isStale = !this.element.hidden;
    this.catchUp();
  }

  catchUp() {
    if (this.#isStale && performance.now() >= this.#restsUntilMs) this.#draw();
  }

  async #draw() {
    if (!this.#stream) return;
    this.#drawing.abort();
    [this.#drawing, this.#restsUntilMs, this.#isStale] = [new AbortController(), Infinity, false];
    const [signal, startMs] = [AbortSignal.any([this.#signal, this.#drawing.signal]), performance.now()];
    const [[from, to], { name, time_column }] = [this.#rangeMs ?? [], this.#stream];
    const stepMs = format.roundDuration((from && to ? to - from : spanMs(this.#stream)) / CHART_POINTS_MAX);
    const windows = `TUMBLE(${sqlName(name)}, ${sqlName(time_column ?? "")}, ${sqlInterval(stepMs)})`;
    const sql = `SELECT window_end, ${this.#measure.value} AS y FROM ${windows} GROUP BY window_end`;
    try {
      const rows = await api.rows({ sql, from, to }, signal);
      const [x, y] = [rows.map((row) => `${row.window_end}`), rows.map((row) => Number(row.y ?? NaN))];
      const isCount = this.#measure.value === "count(*)";
      this.#chart.draw(() => {
        const paint = {
          marker: { color: colour("accent"), size: 4 },
          line: { width: 1.5 },
          hoverinfo: "x+y",
        };
        const shape = isCount
          ? { type: "bar", width: stepMs, offset: -stepMs }
          : { mode: x.length < 60 ? "lines+markers" : "lines" };
        return [[/** @type {import("./chart.js").Trace} */ ({ x, y, ...paint, ...shape })]];
      });
      fill(
        this.#remark,
        `per ${format.duration(stepMs).replace(/^1 /, "")}. Drag to zoom, double-click to see it all.`,
      );
    } catch (error) {
      if (signal.aborted) return;
      fill(this.#remark, problem(error));
    }
    this.#restsUntilMs = startMs + (performance.now() - startMs) / CHART_SHARE;
  }
}
