// Charts over time, drawn by plotly.js in the colours of the page.

import { element, fill } from "./dom.js";
import { HOUR_MS, time } from "./format.js";
import { problem } from "./widgets.js";

/** @typedef {Partial<import("plotly.js").PlotData>} Trace */
/** @typedef {Partial<import("plotly.js").Layout>} PlotLayout */
/** @typedef {() => [Trace[], PlotLayout?]} Figure Called again when the colours change. */

/** @type {Partial<import("plotly.js").Config>} */
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };

/** It is large, so it loads beside the first page and not before it. @type {Promise<typeof import("plotly.js")>} */
const plotly = new Promise((resolve, reject) => {
  const onload = () => resolve(Reflect.get(window, "Plotly"));
  const onerror = () => reject(new Error("The charts could not be loaded. Reload the page."));
  document.head.append(element("script", { src: "console/plotly.js", onload, onerror }));
});

/** The value of one of the style sheet's colours. @param {string} name */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Plotly reads tags in its labels, so data must pass through this on its way into one. @param {string} text */
export function label(text) {
  const short = text.length > 48 ? `${text.slice(0, 16)}…${text.slice(-31)}` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Left to itself, plotly gives a single time an axis of two milliseconds. @param {Trace[]} traces */
function aroundOnlyTime(traces) {
  const times = traces.flatMap(({ x }) => /** @type {(string | null)[]} */ (x)).filter(Boolean);
  if (!times[0] || times.some((each) => each !== times[0])) return {};
  return { range: [-HOUR_MS, HOUR_MS].map((offset) => time(Date.parse(`${times[0]}`) + offset)) };
}

export class Chart {
  /** @type {Figure | undefined} */
  #figure;
  /** Hears the times that the user has zoomed to, or nothing for all. @type {(rangeMs?: number[]) => void} */
  onZoom = () => {};

  /** @param {string} description What it shows, for those who cannot see it. @param {AbortSignal} signal */
  constructor(description, signal) {
    this.element = element("div", { class: "chart", role: "img", "aria-label": description });
    const redraw = () => this.#figure && this.draw(this.#figure);
    const sizes = new ResizeObserver(redraw);
    sizes.observe(this.element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });
    signal.addEventListener("abort", async () => {
      sizes.disconnect();
      (await plotly).purge(this.element);
    });
  }

  /** Draws once the chart shows. The user's zoom stays while the layout's `uirevision` does. @param {Figure} figure */
  async draw(figure) {
    this.#figure = figure;
    try {
      const { react } = await plotly;
      const { clientWidth: width, clientHeight: height } = this.element;
      if (width === 0) return;
      const [traces, own = {}] = figure();
      const axis = { gridcolor: colour("line"), zeroline: false, automargin: true };
      /** @type {PlotLayout} */
      const layout = {
        width,
        height,
        margin: { l: 8, r: 8, t: 8, b: 40, pad: 6 },
        font: { family: getComputedStyle(document.body).fontFamily, color: colour("muted") },
        colorway: colour("series").split(","),
        paper_bgcolor: "transparent",
        plot_bgcolor: "transparent",
        hovermode: "x unified",
        hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
        uirevision: "kept",
        ...own,
        xaxis: {
          ...axis,
          type: "date",
          showgrid: false,
          linecolor: colour("line"),
          spikethickness: -2,
          ...aroundOnlyTime(traces),
          ...own.xaxis,
        },
        yaxis: { ...axis, fixedrange: true, hoverformat: ",.5~g", ...own.yaxis },
      };
      const plot = await react(this.element, traces, layout, CONFIG);
      plot.removeAllListeners("plotly_relayout");
      plot.on("plotly_relayout", (change) => {
        const edges = /** @type {unknown[] | undefined} */ (Reflect.get(change, "xaxis.range")) ?? [
          change["xaxis.range[0]"],
          change["xaxis.range[1]"],
        ];
        this.onZoom(edges[0] ? edges.map((edge) => Date.parse(`${edge} UTC`)) : undefined);
      });
    } catch (error) {
      fill(this.element, problem(error));
    }
  }
}
