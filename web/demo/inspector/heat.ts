// The size of each layer's result for each token, as a heat map.

import type { ProbeReading } from "blueshift-llm";
import { find, part } from "../../ui/dom.js";

const canvas = find("heat", HTMLCanvasElement);

/** `reply` has the text of each token after the prompt. */
export function showHeat(readings: ProbeReading[], promptTokens: number, reply: string[]): void {
  const cells = readings.filter(({ stage, id }) => stage === "layer_out" && id === null);
  const most = (values: number[]) => values.reduce((a, b) => Math.max(a, b), -Infinity);
  canvas.width = most(cells.map(({ position }) => position)) + 1;
  canvas.height = most(cells.map(({ layer }) => layer ?? 0)) + 1;
  // Sizes span several powers of ten.
  const logs = cells.map(({ rms }) => Math.log(rms)).filter(Number.isFinite);
  const [low, high] = [-most(logs.map((log) => -log)), most(logs)];
  const pen = canvas.getContext("2d")!;
  for (const { position, layer, rms } of cells) {
    const heat = Math.max(0, (Math.log(rms) - low) / (high - low || 1));
    pen.fillStyle = Number.isFinite(rms) ? `oklch(${0.28 + 0.66 * heat} 0.15 ${275 - 175 * heat})` : "red";
    pen.fillRect(position, layer ?? 0, 1, 1);
  }

  const [dark, bright] = [low, high].map((log) => Math.exp(log).toPrecision(3));
  const legend = `Layers from the top, tokens from the left. The root mean square goes from ${dark} (dark) to ${bright}.`;
  part("heat-detail").textContent = canvas.ariaLabel = legend;
  canvas.onpointerleave = () => (part("heat-detail").textContent = legend);
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    const x = Math.floor((offsetX / canvas.clientWidth) * canvas.width);
    const y = Math.floor((offsetY / canvas.clientHeight) * canvas.height);
    const cell = cells.find(({ position, layer }) => position === x && layer === y);
    const token = x < promptTokens ? `token ${x} of the prompt` : JSON.stringify(reply[x - promptTokens]);
    const size = cell && `root mean square ${cell.rms.toPrecision(3)}, peak ${cell.peak.toPrecision(3)}`;
    if (size) part("heat-detail").textContent = `Layer ${y}, ${token}: ${size}`;
  };
}
