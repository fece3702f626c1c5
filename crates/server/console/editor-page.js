// Writing a query, trying it on history, and registering it.

import { createAlert } from "./alerts-page.js";
import * as api from "./api.js";
import { backtest } from "./backtest.js";
import { CodeField } from "./code.js";
import { address, element, fill } from "./dom.js";

import { RuleFields } from "./episodes.js";
import * as format from "./format.js";
import { ExamplePicker } from "./picker.js";
import { promqlDuration } from "./spell.js";
import { ask, button, card, field, heading, note, problem, tabs } from "./widgets.js";
import { RESULTS_SHOWN } from "./query-page.js";

/** @import { Checked, Language, Stream } from "./api.js" */
/** @typedef {{language: Language, text: string, name?: string, stepMs?: number}} Draft */

const DRAFT = "bifrons.draft";
const CHECK_DELAY_MS = 300;
const TIME_HINT = "Such as 2025-01-13 or 2025-01-13 08:00";

/** Keeps what the editor shows next, in this tab. @param {Draft} draft */
export function saveDraft(draft) {
  sessionStorage.setItem(DRAFT, JSON.stringify(draft));
}

/** With the name of a stream, it begins with an example about that. @type {import("./main.js").Page} */
export async function editorPage(main, signal, name) {
  const streams = await api.streams(signal);
  const editor = new Editor(signal);
  const picker = new ExamplePicker(streams, signal, (example) => {
    editor.open(example);
    editor.run();
  });
  fill(
    main,
    heading("Editor", editor.registration),
    element("div", { class: "columns" }, editor.element, picker.element),
    editor.outcome,
  );
  const saved = sessionStorage.getItem(DRAFT);
  editor.open(saved ? JSON.parse(saved) : { language: "sql", text: "" });
  const [first] = await picker.show(name);
  if (first && (name || !editor.code.text)) picker.choose(first);
  // A reload must keep what the user has written since.
  if (!signal.aborted) history.replaceState(null, "", "#/editor");
}

class Editor {
  code = new CodeField(() => this.#changed());
  outcome = element("div");
  #languages = element("div");
  #verdict = element("div", { class: "verdict", "aria-live": "polite" });
  #step = element("input", { value: "1m", size: 5, oninput: () => this.#changed() });
  #stepField = field("Step", this.#step);
  #from = element("input", { name: "from", size: 16, placeholder: "the first event", title: TIME_HINT });
  #to = element("input", { name: "to", size: 16, placeholder: "the last event", title: TIME_HINT });
  #name = element("input", { name: "name", required: true, size: 18 });
  #rule = new RuleFields();
  #checking = new AbortController();
  #running = new AbortController();
  #timer = 0;
  /** The latest query whose backtest had rows at nearly every instant. */
  #steadyText = "";
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
    const run = button("Backtest", () => this.run(), { class: "primary", title: "Ctrl+Enter" });
    const range = element(
      "div",
      { class: "row inline" },
      field("From", this.#from),
      field("To", this.#to),
      this.#stepField,
      run,
    );
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#register();
    };
    const actions = [
      field("Name", this.#name),
      element("button", {}, "Register"),
      button("Create alert", () => this.#alert()),
    ];
    this.registration = element("form", { class: "row inline", onsubmit }, actions);
    this.element = card("", this.#languages, this.code.element, this.#verdict, range);
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.run();
    });
  }

  /** @param {Draft} draft */
  open({ language, text, name = "", stepMs }) {
    this.#name.value = name;
    const choose = (/** @type {string} */ chosen) =>
      this.code.set(/** @type {Language} */ (chosen), this.code.text);
    fill(this.#languages, tabs("Language", Object.entries(format.LANGUAGES), language, choose));
    if (stepMs && language === "promql") this.#step.value = promqlDuration(stepMs);
    this.code.set(language, text);
  }

  #request() {
    const { language, text } = this.code;
    return { [language]: text, step: language === "promql" ? this.#step.value : undefined };
  }

  #changed() {
    saveDraft({ language: this.code.language, text: this.code.text, name: this.#name.value });
    this.#stepField.hidden = this.code.language !== "promql";
    this.#checking.abort();
    clearTimeout(this.#timer);
    if (this.code.text.trim()) this.#timer = setTimeout(() => this.#check(), CHECK_DELAY_MS);
    else fill(this.#verdict, note("Write a query, or choose an example."));
  }

  /** Shows what the server makes of the query, and gives that if it is valid. */
  async #check() {
    clearTimeout(this.#timer);
    this.#checking = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#checking.signal]);
    try {
      /** @type {Checked} */
      const checked = await api.call("api/check", { json: this.#request(), signal });
      fill(this.#verdict, note(verdict(checked), " Ctrl+Enter runs it."));
      return checked;
    } catch (error) {
      if (!signal.aborted) this.#refuse(error);
      return undefined;
    }
  }

  /** @param {unknown} error */
  #refuse(error) {
    this.code.mark(error instanceof api.Refusal ? error.span : undefined);
    fill(this.#verdict, problem(error));
  }

  async run() {
    const checked = await this.#check();
    if (!checked) return;
    this.#running.abort();
    this.#running = new AbortController();
    const [from, to] = [this.#from, this.#to].map(({ value }) => instant(value.trim()));
    const signal = AbortSignal.any([this.#signal, this.#running.signal]);
    const [text, json] = [this.code.text, { ...this.#request(), from, to }];
    if (await backtest(this.outcome, { json, checked, rule: this.#rule, signal })) this.#steadyText = text;
  }

  async #alert() {
    if (!this.registration.reportValidity() || !(await this.#check())) return;
    const warning = note(
      "It had rows at nearly every instant, so an alert on it would always fire. Give it a condition, as the example Only when unusual has.",
    );
    if (
      this.code.text === this.#steadyText &&
      !(await ask("This would always fire", [warning], "Create it anyway", () => {}))
    )
      return;
    await createAlert(`${this.#name.value.trim().replace(/_alert$/, "")}_alert`, {
      ...this.#request(),
      ...this.#rule.words,
    }).catch((error) => this.#refuse(error));
  }

  /** The query starts far enough back that its page has some history to show. */
  async #register() {
    const [checked, id] = [await this.#check(), this.#name.value.trim()];
    if (!checked) return;
    try {
      const read = (await api.streams(this.#signal)).filter(({ name }) => checked.streams.includes(name));
      const newest = (/** @type {Stream} */ stream) => (stream.time_column && stream.last_time) || [];
      const newestMs = Math.min(Date.now(), Math.max(...read.flatMap(newest).map(Date.parse)));
      const from = Number.isFinite(newestMs) ? newestMs - RESULTS_SHOWN * (checked.step_ms ?? 0) : "now";
      await api.call("api/queries", { json: { query_id: id, ...this.#request() } });
      await api
        .call(api.path`api/queries/${id}/start?from=${from}`, { method: "POST" })
        .catch(async (error) => {
          await api.call(api.path`api/queries/${id}`, { method: "DELETE" });
          throw error;
        });
      location.hash = address("queries", id);
    } catch (error) {
      this.#refuse(error);
    }
  }
}

/** Completes a date, or a time without its zone. The server judges all else. @param {string} text */
function instant(text) {
  const [, day, time = "00:00", seconds = ":00"] =
    /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:[\d.]+)?)?$/.exec(text) ?? [];
  return day ? `${day}T${time}${seconds}Z` : text || undefined;
}

/** @param {Checked} checked */
function verdict({ step_ms, refusal }) {
  if (step_ms === null) return "A query with one answer.";
  const when = step_ms > 1 ? `every ${format.duration(step_ms).replace(/^1 /, "")}` : "as events arrive";
  return refusal
    ? `It can be backtested, but not registered: ${refusal}.`
    : `A continuous query, evaluated ${when}.`;
}
