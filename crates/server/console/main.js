// Shows the page that the address names. A page fills `main`, and works until its signal says that it was left.

import { alertsPage } from "./alerts-page.js";
import { fill } from "./dom.js";
import { editorPage } from "./editor-page.js";
import { queriesPage } from "./queries-page.js";
import { queryPage } from "./query-page.js";
import { streamPage } from "./stream-page.js";
import { streamsPage } from "./streams-page.js";
import { problem } from "./widgets.js";

/** @typedef {(main: HTMLElement, signal: AbortSignal, name: string) => Promise<void>} Page */

/** For each section, its own page and that of one thing in it. @type {Map<string, [Page, Page]>} */
const SECTIONS = new Map([
  ["streams", [streamsPage, streamPage]],
  ["editor", [editorPage, editorPage]],
  ["queries", [queriesPage, queryPage]],
  ["alerts", [alertsPage, alertsPage]],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let visit = new AbortController();

async function show() {
  const [, section = "", escaped = ""] = location.hash.split("/");
  const pages = SECTIONS.get(section);
  if (!pages) return location.replace("#/streams");
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  fill(main).focus({ preventScroll: true });
  try {
    const name = decodeURIComponent(escaped);
    document.title = `${name || document.querySelector("nav [aria-current]")?.textContent} · Bifrons`;
    await pages[name ? 1 : 0](main, signal, name);
  } catch (error) {
    if (!signal.aborted) fill(main, problem(error));
  }
}

addEventListener("hashchange", show);
show();
