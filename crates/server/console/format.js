// Numbers and times in words. Times are in UTC, as everywhere in Bifrons.

export const SECOND_MS = 1000;
export const MINUTE_MS = 60 * SECOND_MS;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

/** @type {[string, number][]} */
const UNITS = [
  ["day", DAY_MS],
  ["hour", HOUR_MS],
  ["minute", MINUTE_MS],
  ["second", SECOND_MS],
];
const INSTANT = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/;

export const LANGUAGES = { sql: "SQL", janusql: "Janus-QL", promql: "PromQL" };

/** @param {number} number @param {string} [noun] */
export function count(number, noun) {
  const digits = number.toLocaleString("en", { maximumFractionDigits: 1 });
  return noun ? `${digits} ${noun}${digits === "1" ? "" : "s"}` : digits;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${count(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** In the largest unit that it fills. @param {number} ms */
export function duration(ms) {
  const unit = UNITS.find(([, unitMs]) => ms >= unitMs);
  return unit ? count(ms / unit[1], unit[0]) : `${Math.round(ms)} ms`;
}

/**
 * Whole seconds as a number of the largest unit that divides them.
 * @param {number} ms
 * @returns {[number, string]}
 */
export function wholeUnits(ms) {
  const [unit, unitMs] = UNITS.find(([, unitMs]) => ms % unitMs === 0) ?? ["second", SECOND_MS];
  return [ms / unitMs, unit];
}

/** The shortest round duration that is at least `ms`. @param {number} ms */
export function roundDuration(ms) {
  const seconds = [1, 5, 10, 30, 60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600];
  return (
    seconds.map((each) => each * SECOND_MS).find((each) => each >= ms) ?? Math.ceil(ms / DAY_MS) * DAY_MS
  );
}

/** @param {string | number | null} instant RFC 3339 or milliseconds. */
export function time(instant) {
  const text = typeof instant === "number" ? new Date(instant).toISOString() : instant;
  return text?.replace("T", " ").replace(/(\.000)?Z$/, "") ?? "–";
}

/** @param {unknown} value @returns {value is string} */
export function isInstant(value) {
  return typeof value === "string" && INSTANT.test(value);
}

/** A value of a row. Fractions are cut to what a reader takes in. @param {unknown} value @returns {string} */
export function cell(value) {
  if (value === null || value === undefined) return "";
  if (isInstant(value)) return time(value);
  if (typeof value === "number") return `${Math.abs(value) < 1 ? +value.toPrecision(3) : +value.toFixed(3)}`;
  return typeof value === "string" ? value : JSON.stringify(value);
}
