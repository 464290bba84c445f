// Bar charts, made of plain elements.

import { element } from "./dom.js";

const MOST_BARS = 8; // More would leave no room for their labels.

/** Each bar has a `label` and `parts`, which map class names to values, from top to bottom. */
function drawBars(chart, bars, top) {
  const total = (bar) => Object.values(bar.parts).reduce((sum, value) => sum + value);
  top ??= Math.max(...bars.map(total));
  chart.replaceChildren(...bars.map((bar) => {
    const parts = Object.entries(bar.parts).map(([className, value]) => {
      const part = element("div", { className });
      part.style.setProperty("--share", value / top);
      return part;
    });
    return element("div", { className: "bar" }, total(bar).toFixed(top < 10 ? 1 : 0), ...parts, element("small", {}, bar.label));
  }));
}

/** Keeps the first few and the last, and some evenly between them. */
function thinned(bars) {
  const [first, rest] = [bars.slice(0, MOST_BARS - 3), bars.slice(MOST_BARS - 3)];
  const stride = Math.ceil(rest.length / 3);
  return [...first, ...rest.filter((_, at) => (rest.length - 1 - at) % stride === 0)];
}

export function drawAcceptance(chart, nDrafts, acceptedByPosition = []) {
  drawBars(chart, thinned(acceptedByPosition.map((n, at) => ({ label: at + 1, parts: { head: 100 * n / nDrafts } }))), 100);
}

export function drawCosts(chart, costs) {
  const bar = (ms, length) => ({ label: length, parts: { head: length * costs.step_ms, verify: ms } });
  drawBars(chart, thinned(costs?.verify_ms.map(bar) ?? []));
}
