// Bar charts, made of plain elements.

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Each bar has a `label` and `parts`, which map class names to values, from top to bottom. */
function drawBars(chart, bars, top) {
  const total = (bar) => Object.values(bar.parts).reduce((sum, value) => sum + value);
  top ??= Math.max(...bars.map(total));
  chart.replaceChildren(...bars.map((bar) => {
    const parts = Object.entries(bar.parts).map(([name, value]) => {
      const part = element("div", name);
      part.style.setProperty("--share", value / top);
      return part;
    });
    const column = element("div", "bar", total(bar).toFixed(top < 10 ? 1 : 0));
    column.append(...parts, element("small", "", bar.label));
    return column;
  }));
}

export function drawAcceptance(chart, nDrafts, acceptedByPosition) {
  const bars = acceptedByPosition.map((n, at) => ({ label: at + 1, parts: { head: 100 * n / nDrafts } }));
  drawBars(chart, nDrafts ? bars : [], 100);
}

export function drawCosts(chart, costs) {
  const bar = (ms, length) => ({ label: length, parts: { head: length * costs.step_ms, verify: ms } });
  drawBars(chart, costs?.verify_ms.map(bar) ?? []);
}
