// All alerts, the keys for which they fire, and their latest messages.

import * as api from "./api.js";
import { address, element, fill, refresh } from "./dom.js";
import * as format from "./format.js";
import { ask, badge, button, card, heading, note, table } from "./widgets.js";

/** @typedef {Record<string, string>} Labels */
/** @typedef {{labels: Labels, state: string, start: string, value: number | null, peak: number | null}} Episode */
/** @typedef {{name: string, query_id: string, for_ms: number, error: string | null, episodes: Episode[]}} Alert */
/** @typedef {Episode & {time: string, alert: string, withdrawn: boolean}} Message */

const SINK = '[sinks.pager]\nquery = "bifrons:alerts"\ntarget = "alertmanager://localhost:9093"';
const EPISODES_MAX = 200;
const MESSAGES = 'SELECT * FROM "bifrons:alerts" ORDER BY time DESC LIMIT 50';

/** Makes an alert and shows it. One that has the name is replaced only if the user agrees. @param {string} name @param {object} json */
export async function createAlert(name, json) {
  const put = () => api.call(api.path`api/alerts/${name}`, { method: "PUT", json });
  if (!(await list()).some((alert) => alert.name === name)) await put();
  else if (!(await ask("Replace the alert", [note(`There is an alert "${name}" already.`)], "Replace", put)))
    return;
  location.hash = "#/alerts";
}

/** @param {AbortSignal} [signal] */
async function list(signal) {
  return /** @type {{alerts: Alert[]}} */ (await api.call("api/alerts", { signal })).alerts;
}

/** @type {import("./main.js").Page} */
export async function alertsPage(main, signal) {
  const [all, open, sent] = [element("div"), element("div"), element("div")];
  fill(
    main,
    heading("Alerts", element("a", { class: "button primary", href: "#/editor" }, "New alert")),
    all,
    open,
    sent,
  );
  await api.repeat(signal, async () => {
    const alerts = await list(signal);
    const none =
      "No alert yet. In the editor, write a query that has rows only when something is wrong, see under Fired when it would have fired, and press Create alert.";
    refresh(all, card("", alerts.length > 0 ? alertsTable(alerts) : note(none)));
    const episodes = alerts.flatMap(({ name, episodes }) =>
      episodes.map((episode) => ({ ...episode, alert: name })),
    );
    refresh(
      open,
      episodes.length > 0 && card("Now", episodesTable(episodes.slice(0, EPISODES_MAX), "Since", "start")),
    );
    if (alerts.length === 0) return refresh(sent);
    const messages = /** @type {Message[]} */ (await api.rows({ sql: MESSAGES }, signal));
    const where = note(
      "History notifies nobody. To send these to Alertmanager, a webhook or a broker, add a sink to bifrons.toml:",
    );
    refresh(
      sent,
      card(
        "Latest messages",
        messages.length > 0 && episodesTable(messages, "Time", "time"),
        where,
        element("pre", { class: "source" }, SINK),
      ),
    );
  });
}

/** @param {Alert[]} alerts */
function alertsTable(alerts) {
  const state = (/** @type {Alert} */ { error, episodes }) => {
    const firing = episodes.filter(({ state }) => state === "firing").length;
    if (error) return badge("Failed", "bad");
    return firing > 0
      ? badge(`${firing} firing`, "bad")
      : episodes.length > 0
        ? badge("Pending")
        : badge("Quiet", "good");
  };
  const remove = (/** @type {string} */ name) =>
    ask("Delete the alert", [note(`This deletes "${name}".`)], "Delete", () =>
      api.call(api.path`api/alerts/${name}`, { method: "DELETE" }),
    );
  return table(alerts, [
    ["Name", ({ name, query_id }) => element("a", { href: address("queries", query_id) }, name)],
    ["State", state],
    ["Fires", ({ for_ms }) => (for_ms > 0 ? `after ${format.duration(for_ms)}` : "at once"), "optional"],
    ["", ({ error }) => error, "muted"],
    ["", ({ name }) => button("Delete", () => remove(name), { "aria-label": `Delete ${name}` }), "number"],
  ]);
}

/** @param {(Episode & Partial<Message>)[]} episodes @param {string} title @param {"start" | "time"} when */
function episodesTable(episodes, title, when) {
  const tone = (/** @type {string} */ state) =>
    state === "firing" ? "bad" : state === "resolved" ? "good" : "plain";
  return table(episodes, [
    [title, (episode) => format.time(episode[when] ?? null)],
    ["Alert", ({ alert }) => alert],
    [
      "Key",
      ({ labels }) =>
        Object.entries(labels)
          .map(([name, value]) => `${name} = ${value}`)
          .join(", "),
    ],
    ["State", ({ state, withdrawn }) => badge(withdrawn ? "withdrawn" : state, tone(state))],
    ["Value", ({ value }) => format.cell(value), "number optional"],
    ["Peak", ({ peak }) => format.cell(peak), "number"],
  ]);
}
