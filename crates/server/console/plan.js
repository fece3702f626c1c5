// A query's plan as a diagram: what is kept up as events arrive, what is left for each run, and what was passed over.

import * as api from "./api.js";
import { address, element, fill } from "./dom.js";
import * as format from "./format.js";
import { badge, note, problem, table } from "./widgets.js";

/**
 * @typedef {object} Alternative
 * @property {string} label
 * @property {boolean} chosen
 * @property {"query" | "ingestion"} phase
 * @property {number | null} summary Its index among the summaries.
 * @property {number | null} cost_ms_per_s
 * @property {number | null} latency_ms
 * @property {string | null} rejected
 */
/**
 * @typedef {object} Aggregate
 * @property {string} name
 * @property {number[]} inputs The aggregates that it reads.
 * @property {string | null} stream
 * @property {{sketch: string, epsilon: number} | null} bound
 * @property {Alternative[]} alternatives
 */
/**
 * @typedef {object} Summary
 * @property {string} name
 * @property {"query" | "ingestion"} phase
 * @property {number[]} widths_ms
 * @property {number} cost_ms_per_s
 * @property {number} memory_bytes
 * @property {number} disk_bytes
 * @property {string[]} readers
 */
/** @typedef {{estimated_ms: number, measured_ms: number | null, unmet: string | null, aggregates: Aggregate[]}} Planned */
/** @typedef {{queries: Planned[], summaries: Summary[]}} Report */

/** Asks for a plan and draws it in `place`. @param {HTMLElement} place @param {string} path @param {api.Options} options */
export async function planDiagram(place, path, options) {
  try {
    /** @type {Report} */
    const { queries, summaries } = await api.call(path, options);
    const parts = queries.flatMap((query) => diagram(query, summaries));
    fill(
      place,
      element(
        "div",
        { class: "stack" },
        parts.length > 0 ? parts : note("It has no plan while it does not run."),
      ),
    );
  } catch (error) {
    fill(place, problem(error));
  }
}

/** @param {Planned} query @param {Summary[]} summaries */
function diagram({ aggregates, estimated_ms, measured_ms, unmet }, summaries) {
  if (aggregates.length === 0) return [note("It has no aggregate, so there is nothing to compute ahead.")];
  const measured = measured_ms === null ? "" : `, and measured at ${milliseconds(measured_ms)}`;
  return [
    note(`One evaluation is estimated at ${milliseconds(estimated_ms)}${measured}.`),
    unmet && problem(unmet),
    ...aggregates.flatMap((each) => [flow(each, aggregates, summaries), alternatives(each.alternatives)]),
  ];
}

/** @param {Aggregate} aggregate @param {Aggregate[]} all @param {Summary[]} summaries */
function flow({ name, inputs, stream, bound, alternatives }, all, summaries) {
  const chosen = alternatives.find((each) => each.chosen);
  const summary = summaries[chosen?.summary ?? -1];
  const source = stream
    ? box("Stream", element("a", { href: address("streams", stream) }, stream), "")
    : box("Input", inputs.map((index) => all[index]?.name).join(", "), "");
  const kept = summary
    ? box(
        summary.phase === "ingestion" ? "Maintained at ingestion" : "Kept between runs",
        summary.name,
        upkeep(summary),
        "kept",
      )
    : box("Maintained at ingestion", "Nothing", "", "unused");
  const accuracy = bound ? `, with an error of at most ${bound.epsilon}` : "";
  return element(
    "ol",
    { class: "flow" },
    source,
    kept,
    box("At query time", name, `${chosen?.label ?? ""}${accuracy}`),
  );
}

/** @param {string} stage @param {Node | string} title @param {string} detail */
function box(stage, title, detail, style = "") {
  return element(
    "li",
    { class: style },
    element("small", {}, stage),
    element("strong", {}, title),
    note(detail),
  );
}

/** @param {Summary} summary */
function upkeep({ widths_ms, cost_ms_per_s, memory_bytes, disk_bytes, readers }) {
  const facts = [
    widths_ms.length > 0 && `panes of ${widths_ms.map(format.duration).join(", ")}`,
    `${milliseconds(cost_ms_per_s)} of CPU a second`,
    memory_bytes > 0 && `${format.size(memory_bytes)} in memory`,
    disk_bytes > 0 && `${format.size(disk_bytes)} on disk`,
    readers.length > 1 && `shared by ${readers.length} queries`,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** @param {Alternative[]} all */
function alternatives(all) {
  const max = Math.max(...all.map((each) => each.cost_ms_per_s ?? 0));
  const meter = (/** @type {Alternative} */ { cost_ms_per_s: value, chosen }) =>
    value !== null &&
    max > 0 &&
    element("progress", { value, max, class: chosen ? "" : "passed", "aria-hidden": "true" });
  return table(all, [
    ["Alternative", ({ label }) => label],
    [
      "Verdict",
      ({ chosen, rejected }) => (chosen ? badge("Chosen", "good") : (rejected ?? "not cheaper")),
      "muted",
    ],
    ["Latency", ({ latency_ms }) => milliseconds(latency_ms), "number"],
    ["CPU a second", ({ cost_ms_per_s }) => milliseconds(cost_ms_per_s), "number"],
    ["", meter, "optional"],
  ]);
}

/** @param {number | null} ms */
function milliseconds(ms) {
  if (ms === null) return "–";
  return ms < 1 ? `${+(ms * 1000).toPrecision(2)} µs` : `${format.count(+ms.toPrecision(3))} ms`;
}
