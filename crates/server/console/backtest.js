// Runs a query over history, and shows its values, when it would have fired, its rows and its plan.

import * as api from "./api.js";
import { element, fill } from "./dom.js";
import { Episodes } from "./episodes.js";
import * as format from "./format.js";
import { planDiagram } from "./plan.js";
import { isSporadic } from "./series.js";
import { Values } from "./values.js";
import { TABLE_ROWS_MAX, button, card, note, problem, rowsTable, tabs } from "./widgets.js";

/** @import { Checked, Row } from "./api.js" */

/** @import { RuleFields } from "./episodes.js" */

/** What a page holds and draws with ease. The run is cancelled beyond it. */
const ROWS_MAX = 100_000;

/** @typedef {{json: object, checked: Checked, rule: RuleFields, signal: AbortSignal}} Run `json` is the request. */

/**
 * Shows a run in `place`, and tells whether the query had rows at nearly every instant.
 * @param {HTMLElement} place
 * @param {Run} run
 */
export async function backtest(place, run) {
  const [cancelling, startMs] = [new AbortController(), performance.now()];
  const status = element("span", { role: "status", class: "muted" }, "Running…");
  const cancel = button("Cancel", () => cancelling.abort(new Error("The run was cancelled.")));
  fill(place, card("", element("div", { class: "row between" }, status, cancel)));
  try {
    const progress = (/** @type {number} */ count) => fill(status, `Running… ${format.count(count, "row")}`);
    const rows = await api.rows(
      run.json,
      AbortSignal.any([run.signal, cancelling.signal]),
      ROWS_MAX,
      progress,
    );
    const isCut = rows.splice(ROWS_MAX).length > 0;
    const took = format.duration(performance.now() - startMs);
    fill(status, `${isCut ? "The first " : ""}${format.count(rows.length, "row")} in ${took}`);

    const views = viewsOf(rows, run);
    const show = (/** @type {string} */ chosen) => {
      for (const view of views) {
        view.panel.hidden = view.name !== chosen;
        if (!view.panel.hidden) view.load?.();
      }
    };
    const isSteady = rows.length > 0 && !isSporadic(run.checked, rows);
    const first =
      (views.find(({ name }) => name === "Fired" && !isSteady && rows.length > 0) ?? views[0])?.name ?? "";
    const choices = views.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
    const toolbar = element("div", { class: "row between" }, tabs("Result", choices, first, show), status);
    const warning =
      isCut && problem("The result goes on. Choose a shorter range, or get it all with bifrons run --url.");
    fill(
      place,
      card(
        "",
        toolbar,
        warning,
        views.map(({ panel }) => panel),
      ),
    );
    show(first);
    return isSteady && run.checked.step_ms !== 1;
  } catch (error) {
    if (!run.signal.aborted) fill(place, problem(error));
    return false;
  }
}

/** The views that these rows allow. @param {Row[]} rows @param {Run} run */
function viewsOf(rows, { json, checked, rule, signal }) {
  /** @type {{name: string, panel: HTMLElement, load?: () => unknown}[]} */
  const views = [];
  const [values, plan] = [new Values(signal), element("div")];
  if (values.show(checked, rows)) views.push({ name: "Chart", panel: values.element });

  const names = checked.columns.map(({ name }) => name);
  const more = rows.length > TABLE_ROWS_MAX && note(`These are the first ${TABLE_ROWS_MAX}.`);
  const shown = rows.length > 0 ? rowsTable(rows, names) : note("No rows in this range.");
  views.push({ name: "Rows", panel: element("div", { class: "stack" }, shown, more) });

  if (checked.step_ms !== null) {
    const { element: panel, load } = new Episodes(json, rule, signal);
    views.splice(-1, 0, { name: "Fired", panel, load });
  }
  views.push({
    name: "Plan",
    panel: plan,
    load: () => planDiagram(plan, "api/explain?format=json", { json, signal }),
  });
  return views;
}
