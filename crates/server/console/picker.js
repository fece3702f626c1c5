// The list of examples beside the editor, and the choice of what they are about.

import * as api from "./api.js";
import { element, fill } from "./dom.js";
import { candidates, examples } from "./examples.js";
import { button, card, field, note, offer } from "./widgets.js";

/** @import { Stream } from "./api.js" */
/** @import { Example } from "./examples.js" */

export class ExamplePicker {
  /** @type {HTMLSelectElement} */
  #stream = element("select", { onchange: () => void this.show(this.#stream.value) });
  #value = element("select", { onchange: () => this.#list() });
  #key = element("select", { onchange: () => this.#list() });
  #fields = [field("Stream", this.#stream), field("Value", this.#value), field("For each", this.#key)];
  #buttons = element("div", { class: "examples" });
  /** @type {{stream: Stream, contents: api.Contents} | undefined} */
  #about;
  #streams;
  #signal;

  /** @param {Stream[]} streams @param {AbortSignal} signal @param {(example: Example) => void} choose */
  constructor(streams, signal, choose) {
    const own = streams.filter(({ name, kind }) => kind && !name.startsWith("bifrons:"));
    this.#streams = own.sort((one, other) => other.events - one.events);
    this.#signal = signal;
    this.choose = choose;
    const none = note(
      element("a", { href: "#/streams" }, "Load a file"),
      " to get examples that fit its data.",
    );
    this.element = card(
      "Examples",
      own[0] ? [element("div", { class: "subject" }, this.#fields), this.#buttons] : none,
    );
  }

  /** Lists the examples about a stream, or else about the largest. @param {string} name */
  async show(name) {
    const stream = this.#streams.find((each) => each.name === name) ?? this.#streams[0];
    if (!stream) return [];
    offer(
      this.#stream,
      this.#streams.map((each) => [each.name, each.name]),
      stream.name,
    );
    const contents = await api.contents(stream.name, this.#signal);
    const { values, keys } = candidates(stream, contents);
    this.#about = { stream, contents };
    const measures = stream.kind === "table" ? [...values, ""] : values;
    offer(
      fill(this.#value),
      measures.map((value) => [value, value || "Number of events"]),
    );
    offer(
      fill(this.#key),
      keys.map((key) => [key, key || "All together"]),
    );
    return this.#list();
  }

  /** @returns {Example[]} */
  #list() {
    const all = this.#about
      ? examples({ ...this.#about, value: this.#value.value, key: this.#key.value })
      : [];
    this.#fields.slice(1).forEach((field) => (field.hidden = field.querySelectorAll("option").length < 2));
    fill(
      this.#buttons,
      all.map((example) => button(example.title, () => this.choose(example))),
    );
    return all;
  }
}
