// The panel beside the chat: how the model runs, and the figures of the chat's last answer.

import { drawAcceptance, drawCosts } from "./charts.js";
import { byId } from "./dom.js";

const TITLES = { model: "draft model", eagle3: "EAGLE-3", dflash: "DFlash", dflash2: "DFlash2", dspark: "DSpark" };

export function showFigures({ speed, speedup, origins = {}, nDrafts, acceptedByPosition, costs } = {}) {
  byId("speed").textContent = speed ? speed.toFixed(1) : "–";
  byId("speedup").textContent = speedup?.toFixed(2) ?? "–";
  for (const row of byId("origins").children) row.lastChild.textContent = origins[row.dataset.origin] ?? 0;
  drawAcceptance(byId("acceptance"), nDrafts, acceptedByPosition);
  drawCosts(byId("costs"), costs);
}

export function showSetup({ model_alias: name, paceline } = {}) {
  const loaded = paceline?.drafters.map((mode) => TITLES[mode] ?? "MTP head") ?? [];
  const free = ["copies", "phrases"].filter((source) => paceline?.[source]);
  const drafters = [...loaded, ...free].join(" and ") || "no drafts";
  byId("setup").textContent = paceline ? `${name} · ${drafters} · ${paceline.kernels} kernels` : "";
}
