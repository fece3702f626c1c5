// Reads rows as series over time: which column is what, and which rows belong together.

import * as format from "./format.js";

/** @import { Layout, Row } from "./api.js" */

/**
 * @typedef {object} Roles
 * @property {string | undefined} time
 * @property {string[]} key The columns that name a series.
 * @property {string[]} values The numbers that can be drawn, the likeliest first.
 * @property {string | undefined} usual
 * @property {[low: string, high: string] | undefined} band
 */

/** @param {Layout} layout @param {Row[]} rows @returns {Roles} */
export function roles({ columns, key }, rows) {
  const names = columns.map((column) => column.name);
  const first = (/** @type {string} */ name) => rows.find((row) => (row[name] ?? null) !== null)?.[name];
  const times = names.filter((name) => format.isInstant(first(name)));
  const rest = names.filter((name) => !times.includes(name));
  const numbers = rest.filter((name) => !key.includes(name) && typeof first(name) === "number");
  const named = (/** @type {RegExp} */ pattern) => numbers.find((name) => pattern.test(name));
  const [usual, score] = [named(/^(usual|baseline|expected)$/i), named(/^(score|unusual)$/i)];
  const [low, high] = [named(/^(usual_)?(low|lower)$/i), named(/^(usual_)?(high|upper)$/i)];
  const isGuide = (/** @type {string} */ name) => Number([usual, score, low, high].includes(name));
  const isText = (/** @type {string} */ name) => !numbers.includes(name) && first(name) !== undefined;
  return {
    time: times.includes("window_end") ? "window_end" : times[0],
    key: rest.filter((name) => (key.length > 0 ? key.includes(name) : isText(name))),
    values: numbers.toSorted((one, other) => isGuide(one) - isGuide(other)),
    usual,
    band: low && high ? [low, high] : undefined,
  };
}

/**
 * PromQL has one value a row, so it gives a band as series with the label `band`. This makes columns of those.
 * @param {Layout} layout
 * @param {Row[]} rows
 * @returns {[Layout, Row[]]}
 */
export function withBandColumns(layout, rows) {
  const band = /(?<=\{)band="(low|high|usual)"(?:, ?)?|, ?band="(low|high|usual)"/;
  if (!rows.some(({ labels }) => band.test(`${labels}`))) return [layout, rows];
  /** @type {Map<string, Row>} */
  const merged = new Map();
  for (const { window_end, labels: all, value } of rows) {
    const [found, labels] = [band.exec(`${all}`), `${all}`.replace(band, "").replace(/^[^{]*/, "")];
    const key = `${window_end}${labels}`;
    merged.set(key, { ...merged.get(key), window_end, labels, [found?.[1] ?? found?.[2] ?? "value"]: value });
  }
  const columns = [...layout.columns, ...["usual", "low", "high"].map((name) => ({ name, type: "DOUBLE" }))];
  return [{ ...layout, columns }, [...merged.values()]];
}

/** The rows of each series in order of time, by its name. @param {Row[]} rows @param {Roles} roles */
export function bySeries(rows, { time = "", key }) {
  const timed = rows.flatMap((row) => (row[time] ? { row, ms: Date.parse(`${row[time]}`) } : []));
  const sorted = timed.sort((one, other) => one.ms - other.ms).map(({ row }) => row);
  return Map.groupBy(sorted, (row) => key.map((name) => format.cell(row[name])).join(", "));
}

/**
 * Splits a series wherever it misses an instant.
 * @param {Row[]} rows
 * @param {string} time
 * @param {number | null} stepMs
 */
export function stretches(rows, time, stepMs) {
  /** @type {Row[][]} */
  const found = [];
  let previousMs = -Infinity;
  for (const row of rows) {
    const ms = Date.parse(`${row[time]}`);
    // Calendar steps differ in length.
    if (found.length === 0 || ms - previousMs > 1.5 * (stepMs ?? Infinity)) found.push([]);
    found.at(-1)?.push(row);
    previousMs = ms;
  }
  return found;
}

/** Whether rows come in short stretches, as those do that a condition lets through. @param {Layout} layout @param {Row[]} rows */
export function isSporadic(layout, rows) {
  const found = roles(layout, rows);
  const all = [...bySeries(rows, found).values()].flatMap((own) =>
    stretches(own, found.time ?? "", layout.step_ms),
  );
  return layout.step_ms !== 1 && 20 * all.length > rows.length;
}

/** Whether a row's value has left its usual band. @param {Row} row @param {string} value @param {Roles} roles */
export function isOutside(row, value, { band }) {
  const [number, low, high] = [value, ...(band ?? [])].map((name) => Number(row[name] ?? NaN));
  return Number(number) < Number(low) || Number(number) > Number(high);
}
