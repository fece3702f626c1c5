// All registered queries.

import * as api from "./api.js";
import { address, element, fill, refresh } from "./dom.js";
import * as format from "./format.js";
import { badge, card, heading, note, table } from "./widgets.js";

/** @import { Query } from "./api.js" */

/** @param {Query} query */
export function stateBadge({ status, is_running }) {
  if (status.startsWith("Failed")) return badge("Failed", "bad");
  return badge(status.replace("Baseline", ""), is_running ? "good" : "plain");
}

/** Why a query publishes nothing, if it does not. @param {Query} query */
export function whySilent({ status, silence }) {
  return silence ?? /^Failed\((.*)\)$/s.exec(status)?.[1];
}

/** @param {Query} query */
export function lag({ lag_ms }) {
  return lag_ms === null ? "–" : lag_ms === 0 ? "none" : format.duration(lag_ms);
}

/** @type {import("./main.js").Page} */
export async function queriesPage(main, signal) {
  const list = element("div");
  fill(
    main,
    heading("Queries", element("a", { class: "button primary", href: "#/editor" }, "New query")),
    list,
  );
  await api.repeat(signal, async () => {
    /** @type {{statuses: Query[]}} */
    const all = await api.call("api/queries?statuses", { signal });
    const statuses = all.statuses.filter((query) => !query.is_for_alert);
    const rows = table(statuses, [
      ["Name", ({ query_id }) => element("a", { href: address("queries", query_id) }, query_id)],
      ["State", stateBadge],
      ["Language", ({ language }) => format.LANGUAGES[language], "optional"],
      ["Results", ({ last_seq }) => format.count(last_seq), "number"],
      ["Lag", lag, "number optional"],
      ["Latest instant", (query) => format.time(query.last_window_end), "optional"],
      ["Note", whySilent, "muted optional"],
    ]);
    const none =
      "No query is registered yet. Write one in the editor, try it on history, and register it there.";
    refresh(list, card("", statuses.length > 0 ? rows : note(none)));
  });
}
