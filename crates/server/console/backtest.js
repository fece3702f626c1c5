// Runs a query over history, and shows its values, when it would have fired, its rows and its plan.

import * as api from "./api.js";
import { element, fill } from "./dom.js";
import { Episodes } from "./episodes.js";
import * as format from "./format.js";
import { planDiagram } from "./plan.js";
import { Values } from "./values.js";
import { TABLE_ROWS_MAX, button, card, note, problem, rowsTable, tabs } from "./widgets.js";

/** @import { Checked, Row } from "./api.js" */

/** What a page holds and draws with ease. The run is cancelled beyond it. */
const ROWS_MAX = 100_000;

/**
 * @param {HTMLElement} place Where to show it.
 * @param {object} json The request.
 * @param {Checked} checked
 * @param {AbortSignal} leaving
 */
export async function backtest(place, json, checked, leaving) {
  const [cancelling, startMs] = [new AbortController(), performance.now()];
  const status = element("span", { role: "status", class: "muted" }, "Running…");
  const cancel = button("Cancel", () => cancelling.abort(new Error("The run was cancelled.")));
  fill(place, card("", element("div", { class: "row between" }, status, cancel)));
  /** @type {Row[]} */
  const rows = [];
  try {
    const signal = AbortSignal.any([leaving, cancelling.signal]);
    for await (const more of api.lines("api/query", { json, signal })) {
      more.forEach((row) => rows.push(row));
      if (rows.length > ROWS_MAX) break;
      status.textContent = `Running… ${format.count(rows.length, "row")}`;
    }
  } catch (error) {
    if (!leaving.aborted) fill(place, problem(error));
    return;
  }
  const isCut = rows.splice(ROWS_MAX).length > 0;
  const took = format.duration(performance.now() - startMs);
  status.textContent = `${isCut ? "The first " : ""}${format.count(rows.length, "row")} in ${took}`;

  const panels = panelsOf(rows, checked, json, leaving);
  const show = (/** @type {string} */ chosen) =>
    panels.forEach(([name, panel]) => (panel.hidden = name !== chosen));
  const names = panels.map(([name]) => /** @type {[string, string]} */ ([name, name]));
  const first = panels[0]?.[0] ?? "";
  show(first);
  fill(
    place,
    card(
      "",
      element("div", { class: "row between" }, tabs("Result", names, first, show), status),
      isCut && problem("The result goes on. Choose a shorter range, or get it all with bifrons run --url."),
      panels.map(([, panel]) => panel),
    ),
  );
}

/**
 * The views that these rows allow, the most telling first.
 * @param {Row[]} rows
 * @param {Checked} checked
 * @param {object} json
 * @param {AbortSignal} signal
 */
function panelsOf(rows, checked, json, signal) {
  /** @type {[string, HTMLElement][]} */
  const panels = [];
  const [values, episodes] = [new Values(signal), new Episodes(signal)];
  if (values.show(checked, rows)) panels.push(["Chart", values.element]);
  const fired = checked.step_ms === null ? 0 : episodes.show(checked, rows);
  // Short episodes are what a condition lets through.
  if (fired > 0) panels.splice(fired * 20 > rows.length ? 0 : 1, 0, ["Fired", episodes.element]);

  const names = checked.columns.map(({ name }) => name);
  const more = rows.length > TABLE_ROWS_MAX && note(`These are the first ${TABLE_ROWS_MAX}.`);
  const shown =
    rows.length > 0 ? rowsTable(rows, names) : note("No rows in this range, so it would not have fired.");
  const plan = element("div");
  planDiagram(plan, "api/explain?format=json", { json, signal });
  panels.push(["Rows", element("div", { class: "stack" }, shown, more)], ["Plan", plan]);
  return panels;
}
