// Loading a file that the user has chosen or dropped.

import * as api from "./api.js";
import { address, element } from "./dom.js";
import { count, size } from "./format.js";
import { ask, button, field, note, offer } from "./widgets.js";

/** @typedef {{events: number, repeated: boolean, skipped: number, first_skipped?: string}} Stored */

/** What the latest load did, for the page of its stream. @type {Map<string, string>} */
export const outcomes = new Map();

/** @param {File} file @param {string} [stream] The default is named after the file. */
async function load(file, stream) {
  const usual =
    stream ??
    file.name
      .replace(/\..*/, "")
      .replace(/[^\p{L}\d]+/gu, "_")
      .toLowerCase();
  const name = element("input", { name: "stream", value: usual, required: true });
  const units = ["", "s", "ms", "us", "ns"].map(
    (unit) => /** @type {[string, string]} */ ([unit, unit || "Detect"]),
  );
  const options = {
    time: element("input", { placeholder: "Detect" }),
    time_zone: element("input", { placeholder: "UTC" }),
    time_unit: offer(element("select"), units),
  };
  const [skipBad, progress] = [element("input", { type: "checkbox" }), element("progress", { hidden: true })];
  const fields = [
    note(`${file.name}, ${size(file.size)}. If the stream exists, the file is added to it.`),
    field("Stream", name),
    field("Time column, or predicate", options.time),
    element(
      "div",
      { class: "row" },
      field("Time zone", options.time_zone),
      field("Epoch unit", options.time_unit),
    ),
    element("label", { class: "check" }, skipBad, "Leave out bad lines"),
    progress,
  ];
  const leaving = new AbortController();
  const send = async () => {
    const given = Object.entries(options).map(([key, input]) => [key, input.value.trim()]);
    const all = [["file_name", file.name], ["skip_bad", `${skipBad.checked}`], ...given];
    const url =
      api.path`api/streams/${name.value}/load?` + new URLSearchParams(all.filter(([, value]) => value));
    progress.hidden = false;
    const stored = api
      .call(url, { body: file, signal: leaving.signal })
      .finally(() => (progress.hidden = true));
    outcomes.set(name.value, describe(file, await stored));
  };
  const isLoaded = await ask("Load a file", fields, "Load", send);
  leaving.abort();
  if (!isLoaded) return;
  if (location.hash === address("streams", name.value)) dispatchEvent(new Event("hashchange"));
  else location.hash = address("streams", name.value);
}

/** @param {File} file @param {Stored} stored */
function describe(file, { events, repeated, skipped, first_skipped }) {
  if (repeated) return `Ignored ${file.name}: the stream already has this very content.`;
  const left = skipped > 0 ? ` Left out ${count(skipped, "bad record")}. The first: ${first_skipped}` : "";
  return `Stored ${count(events, "event")} from ${file.name}.${left}`;
}

/**
 * A button that chooses files. Until `signal`, they can also be dropped anywhere on the page.
 * @param {AbortSignal} signal
 * @param {string} [stream]
 */
export function loadButton(signal, stream) {
  const loadAll = async (/** @type {FileList | null | undefined} */ files) => {
    for (const file of [...(files ?? [])]) await load(file, stream);
    chooser.value = "";
  };
  const onchange = () => loadAll(chooser.files);
  /** @type {HTMLInputElement} */
  const chooser = element("input", { type: "file", multiple: true, hidden: true, onchange });
  const onDrag = (/** @type {DragEvent} */ event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") loadAll(event.dataTransfer.files);
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"]))
    addEventListener(type, onDrag, { signal });
  return element(
    "span",
    {},
    chooser,
    button("Load a file", () => chooser.click()),
  );
}
