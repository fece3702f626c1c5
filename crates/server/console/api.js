// The HTTP API, as docs/api.md describes it. Paths are relative, so the console also works under a proxy's prefix.

import { element } from "./dom.js";
import { ask, field, note } from "./widgets.js";

/** @typedef {"sql" | "janusql" | "promql"} Language */
/** @typedef {Record<string, unknown>} Row */
/** @typedef {{name: string, type: string}} Column */
/** @typedef {{columns: Column[], key: string[], step_ms: number | null}} Layout How a query's rows are laid out. */
/** @typedef {Layout & {streams: string[], refusal: string | null}} Checked */
/** @typedef {{seq: number, window_end: string, source: string, rows: Row[]}} Result */
/**
 * @typedef {object} Stream
 * @property {string} name
 * @property {"table" | "static_table" | "rdf" | "metrics" | null} kind
 * @property {Column[]} columns
 * @property {string | null} time_column
 * @property {number} events
 * @property {number} late_events
 * @property {number} future_events
 * @property {number} segment_bytes
 * @property {string | null} first_time
 * @property {string | null} last_time
 */
/**
 * @typedef {object} Contents
 * @property {Row[]} newest
 * @property {{name: string, count: number}[]} names The predicates or metrics.
 */
/**
 * @typedef {object} QueryState
 * @property {string} query_id
 * @property {string} query_text
 * @property {Language} language
 * @property {string} status
 * @property {boolean} is_running
 * @property {boolean} is_for_alert
 * @property {string | null} silence
 * @property {{stream: string}[]} inputs
 * @property {number} last_seq
 * @property {string | null} last_window_end
 * @property {number | null} lag_ms
 * @property {number} revisions
 */
/** @typedef {QueryState & Layout} Query */
/** @typedef {{method?: string, json?: unknown, body?: Blob, signal?: AbortSignal}} Options */

const TOKEN = "bifrons.token";
const RETRY_MS = 1000;
const LONG_INTEGER = /[:,[]-?\d{16,}[,}\]]/;

/** The server's answer to a request that must change. */
export class Refusal extends Error {
  /** @param {number} status @param {{error: string, span?: [number, number]}} body */
  constructor(status, body) {
    super(body.error.replace(/^[A-Z][A-Za-z ]* Error: /, ""));
    this.status = status;
    /** The bytes of the query that are at fault. */
    this.span = body.span;
  }
}

/** A path, in which each name is escaped. @param {TemplateStringsArray} parts @param {...(string | number)} names */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** @type {Promise<boolean> | undefined} */
let askingForToken;

/** The token is kept for this tab only. */
function askForToken() {
  const input = element("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const why = sessionStorage.getItem(TOKEN)
    ? "The server did not accept that token."
    : "This server needs its token.";
  return ask("Sign in", [note(why), field("Token", input)], "Sign in", () => {
    sessionStorage.setItem(TOKEN, input.value.trim());
  });
}

/** @param {string} path @param {Options} options @returns {Promise<Response>} */
export async function request(path, options = {}) {
  const { json, body = json === undefined ? undefined : JSON.stringify(json), signal } = options;
  const [token, headers] = [sessionStorage.getItem(TOKEN), new Headers()];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (json) headers.set("Content-Type", "application/json");
  const method = options.method ?? (body ? "POST" : "GET");
  const response = await fetch(path, { method, headers, body, signal }).catch(() => {
    signal?.throwIfAborted();
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    const isNew = token !== sessionStorage.getItem(TOKEN);
    if (isNew || (await (askingForToken ??= askForToken().finally(() => (askingForToken = undefined))))) {
      return request(path, options);
    }
    throw new Refusal(401, { error: "This server needs its token. Reload the page to enter it." });
  }
  const unknown = { error: `The server answered ${response.status}.` };
  throw new Refusal(response.status, await response.json().catch(() => unknown));
}

/** @template Reply @param {string} path @param {Options} [options] @returns {Promise<Reply>} */
export async function call(path, options) {
  return parse(await (await request(path, options)).text());
}

/**
 * The objects of a reply in JSON Lines, as they arrive. A reply that is broken off throws.
 * @template Item
 * @param {string} path
 * @param {Options} options
 * @returns {AsyncGenerator<Item[]>}
 */
export async function* lines(path, options) {
  const reader = (await request(path, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, cause] = ["", ""];
  try {
    for (let chunk; (chunk = await reader?.read())?.value !== undefined;) {
      const whole = (rest + chunk?.value).split("\n");
      rest = whole.pop() ?? "";
      // The server's last words come after an empty line.
      const end = whole.indexOf("");
      if (end >= 0) cause = whole.splice(end).join("");
      yield whole.map(parse);
    }
  } catch {
    options.signal?.throwIfAborted();
    throw new Error(cause ? parse(cause).error : "The connection to the server broke.");
  } finally {
    reader?.cancel().catch(() => undefined);
  }
}

/** An integer that a number would round, such as an id, is kept as its digits. @param {string} text */
function parse(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  return JSON.parse(text, LONG_INTEGER.test(text) ? exact : undefined);
}

/** @param {AbortSignal} signal */
export async function streams(signal) {
  return /** @type {{streams: Stream[]}} */ (await call("api/streams", { signal })).streams;
}

/**
 * The rows of a query. It is cancelled once it has given more than `rowsMax`.
 * @param {object} json
 * @param {AbortSignal} signal
 * @param {(count: number) => void} [progress]
 */
export async function rows(json, signal, rowsMax = Infinity, progress) {
  /** @type {Row[]} */
  const all = [];
  for await (const more of lines("api/query", { json, signal })) {
    more.forEach((row) => all.push(row));
    if (all.length > rowsMax) break;
    progress?.(all.length);
  }
  return all;
}

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Contents>} */
export function contents(name, signal) {
  return call(path`api/streams/${name}/contents`, { signal });
}

/**
 * Does `work` again and again until the page is left. It outlasts a restart of the server, and throws only when
 * the server refuses.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 */
export async function repeat(signal, work, pauseMs = RETRY_MS) {
  const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
  while (!signal.aborted) {
    try {
      await work();
      offline.hidden = true;
    } catch (error) {
      if (signal.aborted || (error instanceof Refusal && error.status < 500)) throw error;
      offline.hidden = false;
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
