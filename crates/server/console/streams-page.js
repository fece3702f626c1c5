// All streams, and a place to drop a file.

import * as api from "./api.js";
import { address, element, fill, refresh } from "./dom.js";
import * as format from "./format.js";
import { loadButton } from "./load.js";
import { badge, card, heading, note, table } from "./widgets.js";

/** @import { Stream } from "./api.js" */

const KINDS = { table: "Rows", static_table: "Static table", rdf: "RDF", metrics: "Metrics" };
/** Over how many looks at the server a rate is taken. */
const LOOKS = 10;

/** @param {Stream} stream */
export function kindBadge(stream) {
  return badge(stream.kind ? KINDS[stream.kind] : "Empty");
}

/** How fast streams have grown while the page was open. */
export class Rates {
  /** @type {{ms: number, events: Map<string, number>}[]} */
  #looks = [];

  /** @param {Stream[]} streams */
  observe(streams) {
    const events = new Map(streams.map((stream) => [stream.name, stream.events]));
    this.#looks = [...this.#looks, { ms: performance.now(), events }].slice(-LOOKS);
  }

  /** @param {Stream} stream */
  of({ name, events }) {
    const [first, last] = [this.#looks[0], this.#looks.at(-1)];
    if (!first || !last || first === last) return "…";
    const added = events - (first.events.get(name) ?? 0);
    return added > 0 ? `${format.count((added * format.SECOND_MS) / (last.ms - first.ms))}/s` : "idle";
  }
}

/** @type {import("./main.js").Page} */
export async function streamsPage(main, signal) {
  const [list, rates] = [element("div"), new Rates()];
  const command = `curl ${new URL("api/streams/rooms", location.href)} --json '{"room": "hall", "celsius": 21}'`;
  const invitation = element(
    "section",
    { class: "drop" },
    element("h2", {}, "Drop a file here to load it"),
    note("CSV, JSON, Parquet, RDF or OpenMetrics, plain or compressed. Or send events as they happen:"),
    element("pre", { tabindex: 0 }, command),
  );
  fill(main, heading("Streams", loadButton(signal)), list, invitation);
  await api.repeat(signal, async () => {
    const streams = await api.streams(signal);
    rates.observe(streams);
    const timeOf = (/** @type {Stream} */ stream, /** @type {string | null} */ time) =>
      format.time(stream.time_column && time);
    const rows = table(streams, [
      ["Name", ({ name }) => element("a", { href: address("streams", name) }, name)],
      ["Kind", kindBadge, "optional"],
      ["Events", ({ events }) => format.count(events), "number"],
      ["Rate", (stream) => rates.of(stream), "number"],
      ["Late", (stream) => format.count(stream.late_events), "number optional"],
      [
        "Size",
        (stream) => (stream.segment_bytes ? format.size(stream.segment_bytes) : "–"),
        "number optional",
      ],
      ["Earliest", (stream) => timeOf(stream, stream.first_time), "optional"],
      ["Newest", (stream) => timeOf(stream, stream.last_time), "optional"],
    ]);
    refresh(list, streams.length > 0 && card("", rows));
  });
}
