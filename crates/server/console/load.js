// Loading a file that the user has chosen or dropped.

import * as api from "./api.js";
import { address, element } from "./dom.js";
import { count, size } from "./format.js";
import { ask, button, field, note } from "./widgets.js";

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
  const options = {
    time: element("input", { placeholder: "Detect" }),
    time_zone: element("input", { placeholder: "UTC" }),
    time_unit: choice("s", "ms", "us", "ns"),
    date_order: choice("dmy", "mdy"),
    header: choice("true", "false"),
    separator: choice(",", ";", "|", "tab"),
    decimal: choice(".", ","),
    text: element("input", { placeholder: "zip, version" }),
  };
  const [isStatic, skipBad] = [
    element("input", { type: "checkbox" }),
    element("input", { type: "checkbox" }),
  ];
  const progress = element("progress", { hidden: true });
  const rare = [
    field("Time unit", options.time_unit),
    field("Date order", options.date_order),
    field("Header", options.header),
    field("Separator", options.separator),
    field("Decimal mark", options.decimal),
    field("Keep as text", options.text),
  ];
  const fields = [
    note(`${file.name}, ${size(file.size)}`),
    field("Stream, new or existing", name),
    element(
      "div",
      { class: "pairs" },
      field("Time column or predicate", options.time),
      field("Time zone", options.time_zone),
    ),
    element("details", {}, element("summary", {}, "More options"), element("div", { class: "pairs" }, rare)),
    element("label", { class: "check" }, isStatic, "It has no times: keep it as a static table"),
    element("label", { class: "check" }, skipBad, "Leave out bad lines"),
    progress,
  ];
  const leaving = new AbortController();
  const send = async () => {
    const given = Object.entries(options).map(([key, input]) => [key, input.value.trim()]);
    const all = [["file_name", file.name], ["skip_bad", `${skipBad.checked}`], ...given];
    const route = isStatic.checked
      ? api.path`api/tables/${name.value}`
      : api.path`api/streams/${name.value}/load`;
    const url = `${route}?${new URLSearchParams(all.filter(([, value]) => value))}`;
    progress.hidden = false;
    const stored = api
      .call(url, { method: isStatic.checked ? "PUT" : "POST", body: file, signal: leaving.signal })
      .finally(() => (progress.hidden = true));
    outcomes.set(name.value, describe(file, await stored));
  };
  const isLoaded = await ask("Load a file", fields, "Load", send);
  leaving.abort();
  if (!isLoaded) return;
  if (location.hash === address("streams", name.value)) dispatchEvent(new Event("hashchange"));
  else location.hash = address("streams", name.value);
}

/** @param {...string} words */
function choice(...words) {
  return element(
    "select",
    {},
    new Option("Detect", ""),
    words.map((word) => new Option(word)),
  );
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
