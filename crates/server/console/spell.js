// Names, texts and durations as the three languages write them. Whatever they hold stays a name or a text.

import { wholeUnits } from "./format.js";

const RESERVED =
  /^(all|and|as|at|by|case|current_\w+|distinct|end|from|group|in|interval|is|join|left|limit|not|null|offset|on|or|order|right|select|table|to|top|true|false|union|user|values|when|where|window|with)$/;

/** @param {string} name */
export function sqlName(name) {
  return /^[a-z_][a-z\d_]*$/.test(name) && !RESERVED.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

/** @param {string} text */
export function sqlText(text) {
  return `'${text.replaceAll("'", "''")}'`;
}

/** @param {number} ms */
export function sqlInterval(ms) {
  const [number, unit] = wholeUnits(ms);
  return `INTERVAL '${number}' ${unit.toUpperCase()}`;
}

/** @param {number} ms */
export function isoDuration(ms) {
  const [number, unit] = wholeUnits(ms);
  return `P${unit === "day" ? "" : "T"}${number}${unit[0]?.toUpperCase()}`;
}

/** @param {number} ms */
export function promqlDuration(ms) {
  const [number, unit] = wholeUnits(ms);
  return `${number}${unit[0]}`;
}

/** @param {string} name */
export function promqlSelector(name) {
  return /^[a-z_:][\w:]*$/i.test(name) ? name : `{${JSON.stringify(name)}}`;
}

/** @param {string} name */
export function iri(name) {
  return `<${name.replace(/[\s<>"{}|^`\\]/g, encodeURIComponent)}>`;
}
