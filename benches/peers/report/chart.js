// The report as an SVG: a panel of bars for each measure, each on its own scale from zero.
import { format, MEASURES, ranking } from "./measures.js";

/** @import { Figure, Measure, Result } from "./measures.js" */

const [MARGIN, PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, ROW_HEIGHT] = [20, 420, 104, 200, 20];
const COLUMNS = 2;

// It paints its own ground, so it stays readable on a page whose theme is not the system's.
const STYLE = `
text { font-family: system-ui, sans-serif; font-size: 13px; fill: #1f2328; }
.title, .ours text { font-weight: 600; }
.hint { font-size: 11px; font-weight: 400; fill: #59636e; }
.ground { fill: #fff; }
.ours rect { fill: #2f81f7; }
.theirs rect { fill: #8c959f; }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc; }
  .hint { fill: #9198a1; }
  .ground { fill: #0d1117; }
}`;

/** @param {Figure} figure @param {number} y @param {number} most @param {string} unit */
function bar({ name, value }, y, most, unit) {
  const width = value > 0 ? Math.max(1, Math.round((BAR_WIDTH * value) / most)) : 0;
  return `<g class="${name === "basal" ? "ours" : "theirs"}" transform="translate(0 ${y})">
<text y="12">${name}</text><rect x="${NAME_WIDTH}" width="${width}" height="14" rx="2"/>
<text x="${NAME_WIDTH + width + 6}" y="12">${format(value, unit)}</text></g>`;
}

/** @param {Measure} measure @param {Figure[]} figures */
function panel({ title, unit, moreIsBetter }, figures) {
  const most = Math.max(...figures.map(({ value }) => value));
  const hint = `<tspan class="hint" dx="6">${moreIsBetter ? "more" : "less"} is better</tspan>`;
  const bars = figures.map((figure, row) => bar(figure, (row + 1) * ROW_HEIGHT + 4, most, unit));
  return `<text class="title" y="12">${title}${hint}</text>\n${bars.join("\n")}`;
}

/** @param {Result[]} results */
export function chart(results) {
  const ranked = MEASURES.map((measure) => ({ measure, figures: ranking(measure, results) }));
  const shown = ranked.filter(({ figures }) => figures.length > 0);
  const panels = [];
  let y = MARGIN;
  while (shown.length > 0) {
    const row = shown.splice(0, COLUMNS);
    for (const [column, { measure, figures }] of row.entries()) {
      const x = MARGIN + column * PANEL_WIDTH;
      panels.push(`<g transform="translate(${x} ${y})">${panel(measure, figures)}</g>`);
    }
    y += (Math.max(...row.map(({ figures }) => figures.length)) + 2) * ROW_HEIGHT;
  }
  const width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${y}" viewBox="0 0 ${width} ${y}" role="img">
<title>basal and its peers</title>
<style>${STYLE}</style>
<rect class="ground" width="100%" height="100%" rx="6"/>
${panels.join("\n")}
</svg>
`;
}
