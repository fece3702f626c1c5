// Query text, coloured, and a field in which to write it.

import { element, fill } from "./dom.js";

/** @import { Language } from "./api.js" */

const STRING = String.raw`'[^'\n]*'|"[^"\n]*"`;
const NUMBER = String.raw`\b(?:\d[\w.]*|PT?\d\w*)`;
const SHARED =
  "select|from|where|group|order|by|having|as|limit|distinct|union|asc|desc|and|or|not|in|on|offset";

/** @param {string} comment @param {string} string @param {string} keywords */
const tokens = (comment, string, keywords) =>
  new RegExp(
    String.raw`(?<comment>${comment})|(?<string>${string})|(?<![?$:.])(?:(?<number>${NUMBER})|` +
      String.raw`\b(?<keyword>${keywords})\b|\b(?<function>\w+)(?=\())`,
    "gi",
  );

const TOKENS = {
  sql: tokens(
    String.raw`--.*|/\*[^]*?\*/`,
    STRING,
    `${SHARED}|with|join|left|asof|over|partition|interval|second|minute|hour|day|case|when|then|else|end|is|null|` +
      "between|emit|create|view|stream|table|sink|alert|for",
  ),
  janusql: tokens(
    "#.*",
    String.raw`${STRING}|<[^\s<>]*>`,
    `${SHARED}|prefix|register|named|window|stream|log|range|step|start|end|filter|optional|bind|values|graph`,
  ),
  promql: tokens("#.*", STRING, "by|without|on|ignoring|group_left|group_right|offset|bool|and|or|unless"),
};

/** @param {string} text @param {Language} language */
export function coloured(text, language) {
  /** @type {(string | Node)[]} */
  const parts = [];
  let end = 0;
  for (const { 0: token, index, groups = {} } of text.matchAll(TOKENS[language])) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    parts.push(text.slice(end, index), element("span", { class: `token-${kind}` }, token));
    end = index + token.length;
  }
  return [...parts, text.slice(end)];
}

/** A plain text area, whose own text is invisible, over a coloured copy and a copy that marks the mistake. */
export class CodeField {
  #input = element("textarea", { "aria-label": "Query", spellcheck: "false", autocapitalize: "off" });
  #colours = element("pre", { "aria-hidden": "true" });
  #marks = element("pre", { "aria-hidden": "true", class: "marks" });
  element = element("div", { class: "code" }, this.#marks, this.#colours, this.#input);
  /** @type {Language} */
  language = "sql";

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#input.addEventListener("input", () => {
      fill(this.#colours, coloured(`${this.text}\n`, this.language));
      this.mark(undefined);
      onChange();
    });
  }

  get text() {
    return this.#input.value;
  }

  /** @param {Language} language @param {string} text */
  set(language, text) {
    [this.language, this.#input.value] = [language, text];
    this.#input.dispatchEvent(new Event("input"));
  }

  /** Underlines a mistake. @param {[number, number] | undefined} span In bytes of UTF-8. */
  mark(span) {
    const bytes = new TextEncoder().encode(this.text);
    const part = (/** @type {number} */ from, /** @type {number} */ to) =>
      new TextDecoder().decode(bytes.subarray(from, to));
    const after = span && part(span[1], bytes.length);
    fill(this.#marks, span && [part(0, span[0]), element("mark", {}, part(...span) || " "), after]);
    this.#input.ariaInvalid = span ? "true" : null;
  }
}
