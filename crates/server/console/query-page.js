// One registered query: its state, its results as they arrive, its text and its plan.

import { createAlert } from "./alerts-page.js";
import * as api from "./api.js";
import { coloured } from "./code.js";
import { address, element, fill, refresh } from "./dom.js";
import * as format from "./format.js";
import { planDiagram } from "./plan.js";
import { Values } from "./values.js";
import { TABLE_ROWS_MAX, ask, button, card, figures, heading, note, problem, rowsTable } from "./widgets.js";
import { saveDraft } from "./editor-page.js";
import { lag, stateBadge, whySilent } from "./queries-page.js";

/** @import { Query, Result, Row } from "./api.js" */

/** How many of its latest results a query's page begins with, and keeps. */
export const RESULTS_SHOWN = 1000;
const ROWS_MAX = 100_000;
const REDRAW_MS = 500;

/** @type {import("./main.js").Page} */
export async function queryPage(main, signal, id) {
  const path = api.path`api/queries/${id}`;
  /** @type {Query} */
  let query = await api.call(path, { signal });
  const [state, toggle, summary, failure] = [
    element("span"),
    element("span"),
    element("div"),
    element("div"),
  ];
  const [values, latest, plan] = [new Values(signal), element("div"), element("div")];
  const chart = Object.assign(card("", values.element), { hidden: true });
  const text = element("pre", { class: "source", tabindex: 0 }, coloured(query.query_text, query.language));
  const copy = button("Open in the editor", () => {
    saveDraft({ language: query.language, text: query.query_text, stepMs: query.step_ms ?? undefined });
    location.hash = "#/editor";
  });
  const alert = () =>
    createAlert(`${id}_alert`, { query_id: id }).catch((error) => fill(failure, problem(error)));
  const actions = query.is_for_alert
    ? [copy]
    : [copy, button("Create alert", alert), toggle, button("Delete", () => remove(query))];
  fill(main, heading([id, state], ...actions), failure, summary, chart, card("Latest rows", latest));
  main.append(card(format.LANGUAGES[query.language], text, streamLinks(query)), card("Plan", plan));
  planDiagram(plan, `${path}/plan`, { signal });

  const showState = async () => {
    query = await api.call(path, { signal });
    const flip = () =>
      api.call(`${path}/${query.is_running ? "stop" : "start"}`, { method: "POST" }).then(
        () => fill(failure) && showState(),
        (error) => fill(failure, problem(error)),
      );
    refresh(state, stateBadge(query));
    refresh(toggle, button(query.is_running ? "Stop" : "Start", flip));
    refresh(summary, summaryOf(query));
  };
  const results = new Results(Math.max(0, query.last_seq - RESULTS_SHOWN));
  let drawnSeq = -1;
  const showRows = () => {
    if (drawnSeq === results.seq) return;
    drawnSeq = results.seq;
    const rows = results.rows();
    const newest = rows.slice(-TABLE_ROWS_MAX).reverse();
    chart.hidden = !values.show({ ...query, columns: columnsOf(rows) }, rows);
    refresh(
      latest,
      newest[0]
        ? rowsTable(
            newest,
            columnsOf(rows).map(({ name }) => name),
          )
        : note("None yet."),
    );
  };
  const timer = setInterval(showRows, REDRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  const follow = async () => {
    for await (const more of api.lines(`${path}/results?follow&after=${results.seq}`, { signal })) {
      const isBehind = results.seq < query.last_seq && drawnSeq < 0;
      more.forEach((result) => results.add(result));
      if (isBehind && results.seq >= query.last_seq) showRows();
    }
  };
  await Promise.all([api.repeat(signal, showState), api.repeat(signal, follow)]);
}

/** Unbound variables are absent from a row, so one row does not have every column. @param {Row[]} rows */
function columnsOf(rows) {
  return [...new Set(rows.slice(-TABLE_ROWS_MAX).flatMap(Object.keys))].map((name) => ({ name, type: "" }));
}

/** The latest results, in which a revision has replaced what it revises. */
class Results {
  /** @type {Map<string | number, Row[]>} */
  #byInstant = new Map();
  #count = 0;

  /** @param {number} seq The result after which they begin. */
  constructor(seq) {
    this.seq = seq;
  }

  /** @param {Result} result */
  add({ seq, window_end, source, rows }) {
    this.seq = seq;
    // Rows that are emitted on arrival are never revised, and several results may have one time.
    const key = source === "arrival" ? seq : `${source} ${window_end}`;
    this.#count += rows.length - (this.#byInstant.get(key)?.length ?? 0);
    this.#byInstant.set(
      key,
      rows.map((row) => ({ window_end, ...row })),
    );
    for (const [oldest, { length }] of this.#byInstant) {
      if (oldest === key || (this.#byInstant.size <= RESULTS_SHOWN && this.#count <= ROWS_MAX)) break;
      this.#byInstant.delete(oldest);
      this.#count -= length;
    }
  }

  rows() {
    return [...this.#byInstant.values()].flat();
  }
}

/** @param {Query} query */
function summaryOf(query) {
  const [why, [day, time = ""]] = [whySilent(query), format.time(query.last_window_end).split(" ")];
  const step =
    query.step_ms && query.step_ms > 1
      ? `one every ${format.duration(query.step_ms).replace(/^1 /, "")}`
      : "";
  return element(
    "div",
    { class: "stack" },
    figures([
      ["Latest instant", time || "–", time && day],
      ["Lag", lag(query), "behind its streams"],
      ["Results", format.count(query.last_seq), step],
      ["Revisions", format.count(query.revisions), "caused by late events"],
    ]),
    query.status.startsWith("Failed")
      ? problem(why)
      : note(
          element("strong", {}, "Now: "),
          why ?? (query.is_running ? "publishing results" : "not running"),
        ),
  );
}

/** @param {Query} query */
function streamLinks({ inputs }) {
  const names = [...new Set(inputs.map(({ stream }) => stream))];
  const links = names.flatMap((name) => [", ", element("a", { href: address("streams", name) }, name)]);
  return names.length > 0 && note("It reads ", ...links.slice(1), ".");
}

/** @param {Query} query */
async function remove({ query_id: id, last_seq }) {
  const warning = note(`This deletes "${id}" and its ${format.count(last_seq, "result")}. Its streams stay.`);
  await ask("Delete the query", [warning], "Delete", async () => {
    const path = api.path`api/queries/${id}`;
    const { is_running } = /** @type {Query} */ (await api.call(path));
    if (is_running) await api.call(`${path}/stop`, { method: "POST" });
    await api.call(path, { method: "DELETE" });
    location.hash = "#/queries";
  });
}
