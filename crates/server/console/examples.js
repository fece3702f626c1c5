// Queries that fit a stream: its own columns, predicates or metrics, and windows that suit its time span.

import { DAY_MS, HOUR_MS, MINUTE_MS, duration, roundDuration } from "./format.js";
import { iri, isoDuration, promqlDuration, promqlSelector, sqlInterval, sqlName } from "./spell.js";

/** @import { Contents, Language, Stream } from "./api.js" */

/** @typedef {{title: string, language: Language, text: string, name?: string, stepMs?: number}} Example */
/** @typedef {{stream: Stream, contents: Contents, value: string, key: string}} Subject `value` and `key` may be "". */
/** @typedef {{stepMs: number, periodMs: number, periods: number, when: string}} Rhythm */

/** About how many instants an example has over the whole stream. */
const INSTANTS = 6000;
/** How the names of the three examples in each language end. */
const NAMES = ["over_time", "against_usual", "unusual"];
const NUMERIC = /^(DOUBLE|REAL|DECIMAL.*\)|\w*INT)$/;

/** @param {Stream} stream */
export function spanMs(stream) {
  return Date.parse(stream.last_time ?? "") - Date.parse(stream.first_time ?? "") || 0;
}

/**
 * What can be measured in a stream and what it can be grouped by, the likeliest first.
 * @param {Stream} stream
 * @param {Contents} contents
 */
export function candidates(stream, { newest, names }) {
  if (stream.kind === "rdf" || stream.kind === "metrics") {
    const isNumber = (/** @type {string} */ name) =>
      Number(newest.some((row) => row.predicate === name && typeof row.object === "number"));
    const values = names.map(({ name }) => name).sort((one, other) => isNumber(other) - isNumber(one));
    return { values, keys: [""] };
  }
  const columns = stream.columns.filter(({ name }) => name !== stream.time_column);
  const named = (/** @type {RegExp} */ type) =>
    columns.filter((each) => type.test(each.type)).map(({ name }) => name);
  // Events that share a time must differ in what they are about, even if that is a number.
  const sharesTimes = new Set(newest.map((row) => row[stream.time_column ?? ""])).size < newest.length / 2;
  const key =
    named(/^VARCHAR$/)[0] ?? (sharesTimes && named(NUMERIC).length > 1 ? named(/^\w*INT$/)[0] : undefined);
  const isId = (/** @type {string} */ name) => Number(name === key || /(^id|_id|Id|ID)$/.test(name));
  return {
    values: named(NUMERIC).sort((one, other) => isId(one) - isId(other)),
    keys: [
      ...new Set([key ?? "", "", ...named(/^(VARCHAR|\w*INT|BOOLEAN)$/).filter(() => columns.length > 1)]),
    ],
  };
}

/** @param {Stream} stream @returns {Rhythm} */
function rhythm(stream) {
  const span = spanMs(stream);
  const periodMs = [7 * DAY_MS, DAY_MS, HOUR_MS].find((period) => span >= 4 * period) ?? MINUTE_MS;
  const stepMs = Math.min(roundDuration(span / Math.min(INSTANTS, stream.events || 1)), periodMs);
  const periods = Math.max(4, Math.min(8, Math.floor(span / periodMs) - 1));
  const when = periodMs > DAY_MS ? "weeks" : `${duration(periodMs).replace("1 ", "")}s`;
  return { stepMs, periodMs, periods, when };
}

/** @param {Subject} subject @returns {Example[]} */
export function examples(subject) {
  const { stream } = subject;
  const all = `SELECT * FROM ${sqlName(stream.name)} LIMIT 100`;
  const write = { table: sql, rdf: janusql, metrics: promql, static_table: undefined }[
    stream.kind ?? "static_table"
  ];
  const own = (write?.(subject, rhythm(stream)) ?? []).map((each, index) => ({
    ...each,
    name: `${stream.name}_${NAMES[index]}`,
  }));
  return [...own, { title: "Some rows", language: "sql", text: all }];
}

/** @param {Subject} subject @param {Rhythm} rhythm @returns {Example[]} */
function sql({ stream, value, key }, { stepMs, periodMs, periods, when }) {
  const measure = value ? `avg(${sqlName(value)})` : "count(*)";
  const history = `${measure}, ${sqlInterval(periodMs)}, ${periods}`;
  const from = `FROM TUMBLE(${sqlName(stream.name)}, ${sqlName(stream.time_column ?? "")}, ${sqlInterval(stepMs)})`;
  /** @type {(title: string, group: string, columns: string[], rest?: string) => Example} */
  const example = (title, group, columns, rest = "") => {
    const groups = ["window_end", group && sqlName(group)].filter(Boolean).join(", ");
    const selected = [`${groups}, ${measure} AS ${value ? "mean" : "events"}`, ...columns].join(",\n       ");
    return { title, language: "sql", text: `SELECT ${selected}\n${from}\nGROUP BY ${groups}${rest}` };
  };
  const band = [
    `usual(${history}) AS usual`,
    `usual_low(${history}) AS low`,
    `usual_high(${history}) AS high`,
  ];
  return [
    example(`${value ? "Mean" : "Events"} per ${duration(stepMs).replace(/^1 /, "")}`, "", []),
    example(`Against earlier ${when}`, "", band),
    example(
      "Only when unusual",
      key,
      [...band, `unusual(${history}) AS score`],
      `\nHAVING abs(unusual(${history})) > 6`,
    ),
  ];
}

/** @param {Subject} subject @param {Rhythm} rhythm @returns {Example[]} */
function janusql({ stream, value }, { stepMs, periodMs, periods, when }) {
  const [step, history] = [isoDuration(stepMs), `AVG(?value), "${isoDuration(periodMs)}", ${periods}`];
  /** @type {(title: string, columns: string[], rest?: string) => Example} */
  const example = (title, columns, rest = "") => {
    const prefix = columns.length > 1 ? "PREFIX fn: <https://janus.rs/fn#>\n" : "";
    const window = `FROM NAMED WINDOW <w> ON STREAM ${iri(stream.name)} [RANGE ${step} STEP ${step}]`;
    const where = `WHERE { WINDOW <w> { ?subject ${value ? iri(value) : "?predicate"} ?value } }`;
    const text = `${prefix}SELECT ${columns.join("\n       ")}\n${window}\n${where}${rest}`;
    return { title, language: "janusql", text };
  };
  const mean = "(AVG(?value) AS ?mean)";
  const band = [
    ["usual", "usual"],
    ["usual_low", "low"],
    ["usual_high", "high"],
  ].map(([name, variable]) => `(fn:${name}(${history}) AS ?${variable})`);
  const unusual = [`?subject ${mean}`, ...band, `(fn:unusual(${history}) AS ?score)`];
  return [
    example(`Mean per ${duration(stepMs).replace(/^1 /, "")}`, [mean]),
    example(`Against earlier ${when}`, [mean, ...band]),
    example("Only when unusual", unusual, `\nGROUP BY ?subject\nHAVING(ABS(fn:unusual(${history})) > 6)`),
  ];
}

/** @param {Subject} subject @param {Rhythm} rhythm @returns {Example[]} */
function promql({ stream, contents, value }, { stepMs, periodMs, periods, when }) {
  const series = contents.names.reduce((sum, { count }) => sum + count, 0);
  const scrapeMs = (spanMs(stream) * series) / stream.events;
  const range = `${promqlSelector(value)}[${promqlDuration(roundDuration(Math.max(stepMs, 3 * scrapeMs)))}]`;
  const isCounter = /_(total|count|sum|bucket)$/.test(value);
  const [measure, period] = [
    isCounter ? `sum(rate(${range}))` : `avg(avg_over_time(${range}))`,
    promqlDuration(periodMs),
  ];
  const band = ["low", "high"].map(
    (edge) => `label_replace(usual_${edge}(${measure}, ${period}, ${periods}), "band", "${edge}", "", "")`,
  );
  return [
    [isCounter ? "Rate" : "Mean", measure],
    [`Against earlier ${when}`, [measure, ...band].join("\nor ")],
    ["Only when unusual", `abs(unusual(${measure}, ${period}, ${periods})) > 6`],
  ].map(([title = "", text = ""]) => ({ title, language: "promql", text, stepMs }));
}
