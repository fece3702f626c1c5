// The parts that pages are made of.

import { element, fill } from "./dom.js";
import * as format from "./format.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Row } from "./api.js" */

/** The rows that a table shows. More would only slow the page. */
export const TABLE_ROWS_MAX = 200;

/** @param {Child | Child[]} title @param {...Child} actions */
export function heading(title, ...actions) {
  return element(
    "div",
    { class: "heading" },
    element("h1", {}, title),
    element("div", { class: "row" }, actions),
  );
}

/** @param {string} title @param {...(Child | Child[])} children */
export function card(title, ...children) {
  return element("section", { class: "card" }, title && element("h2", {}, title), ...children);
}

/** @param {...Child} children */
export function note(...children) {
  return element("p", { class: "note" }, children);
}

/** @param {unknown} error */
export function problem(error) {
  return element(
    "p",
    { class: "problem", role: "alert" },
    error instanceof Error ? error.message : `${error}`,
  );
}

/** @param {string} text @param {"good" | "bad" | "plain"} tone */
export function badge(text, tone = "plain") {
  return element("span", { class: `badge ${tone}` }, text);
}

/** @param {string} text @param {() => unknown} onclick @param {Attributes} attributes */
export function button(text, onclick, attributes = {}) {
  return element("button", { type: "button", onclick, ...attributes }, text);
}

/** @param {string} text @param {HTMLElement} control */
export function field(text, control) {
  return element("label", {}, element("span", {}, text), control);
}

/**
 * Gives a select these values, each with its label, and keeps its choice if that is still among them.
 * @param {HTMLSelectElement} select
 * @param {[string, string][]} choices
 * @param {string} [usual] The choice otherwise. The default is the first.
 */
export function offer(select, choices, usual) {
  const offered = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(offered) !== JSON.stringify(choices)) {
    const chosen =
      offered.length > 0 && choices.some(([value]) => value === select.value) ? select.value : usual;
    select.replaceChildren(
      ...choices.map(([value, text]) => new Option(text, value, false, value === chosen)),
    );
  }
  return select;
}

/** @param {[name: string, value: string, detail?: string][]} entries */
export function figures(entries) {
  const figure = (/** @type {(typeof entries)[0]} */ [name, value, detail]) =>
    element(
      "div",
      {},
      element("dt", {}, name),
      element("dd", {}, value),
      element("dd", { class: "muted" }, detail),
    );
  return element("dl", { class: "figures" }, entries.map(figure));
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {[title: string, cell: (item: Item) => Child, style?: string][]} columns
 */
export function table(items, columns) {
  const titles = columns.map(([title, , style]) => element("th", { class: style, scope: "col" }, title));
  const row = (/** @type {Item} */ item) =>
    element("tr", {}, ...columns.map(([, cell, style]) => element("td", { class: style }, cell(item))));
  const parts = [element("thead", {}, element("tr", {}, titles)), element("tbody", {}, items.map(row))];
  return element("div", { class: "table", tabindex: 0 }, element("table", {}, parts));
}

/**
 * The first rows of a result.
 * @param {Row[]} rows
 * @param {string[]} names
 */
export function rowsTable(rows, names) {
  const shown = rows.slice(0, TABLE_ROWS_MAX);
  const style = (/** @type {string} */ name) =>
    shown.some((row) => typeof row[name] === "number") ? "number" : "";
  return table(
    shown,
    names.map((name) => [name, (row) => format.cell(row[name]), style(name)]),
  );
}

/**
 * Panels of which one shows. They are radio buttons, so the arrow keys move between them.
 * @param {string} label
 * @param {[string, string][]} choices
 * @param {string} chosen
 * @param {(value: string) => unknown} choose
 */
export function tabs(label, choices, chosen, choose) {
  const tab = (/** @type {[string, string]} */ [value, text]) => {
    const attributes = { type: "radio", name: label, value, checked: value === chosen };
    return element("label", {}, element("input", { ...attributes, onchange: () => choose(value) }), text);
  };
  return element("div", { class: "tabs", role: "radiogroup", "aria-label": label }, choices.map(tab));
}

/**
 * Shows a form over the page until `submit` succeeds, which gives true, or until the user leaves it.
 * @param {string} title
 * @param {Child[]} fields
 * @param {string} action
 * @param {() => unknown} submit What it throws is shown in the form.
 * @returns {Promise<boolean>}
 */
export function ask(title, fields, action, submit) {
  const [outcome, confirm] = [element("div"), element("button", { class: "primary" }, action)];
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit();
      dialog.close("done");
    } catch (error) {
      fill(outcome, problem(error));
      confirm.disabled = false;
    }
  };
  const cancel = button("Cancel", () => dialog.close());
  const buttons = element("div", { class: "row end" }, cancel, confirm);
  const form = element("form", { onsubmit }, element("h2", {}, title), fields, outcome, buttons);
  const dialog = document.body.appendChild(element("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
