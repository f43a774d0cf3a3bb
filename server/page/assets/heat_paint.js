// Paints the heat map's cells. There can be tens of thousands, which is too many for elements.
import { clamp } from "./numbers.js";

// The colours end at this many times an even share, and at its inverse.
export const FULL_SHARE = 4;

function readPalette(style) {
  const colour = (name) =>
    style
      .getPropertyValue(`--heat-${name}`)
      .match(/\w\w/g)
      .map((pair) => parseInt(pair, 16));
  return { low: colour("low"), even: colour("even"), high: colour("high"), dead: colour("dead") };
}

function colourOf(cell, palette) {
  if (cell.dead) return palette.dead;
  const heat = clamp(Math.log(cell.share) / Math.log(FULL_SHARE), -1, 1);
  const end = heat < 0 ? palette.low : palette.high;
  return palette.even.map((even, channel) => even + Math.abs(heat) * (end[channel] - even));
}

const inkOn = ([red, green, blue]) =>
  0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#11151c" : "#fff";

function captionOf(cell, grid) {
  if (grid.cellHeight < 15 || grid.cellWidth < 26) return null;
  if (grid.byRank) return `e${cell.expert}`;
  return grid.cellWidth >= 56 ? `rank ${cell.rank}` : `r${cell.rank}`;
}

export function paint(canvas, grid) {
  const scale = devicePixelRatio;
  canvas.width = Math.round(grid.width * scale);
  canvas.height = Math.round(grid.height * scale);
  canvas.style.width = `${grid.width}px`;
  canvas.style.height = `${grid.height}px`;
  const style = getComputedStyle(canvas);
  const palette = readPalette(style);
  const context = canvas.getContext("2d");
  context.font = `${11 * scale}px ${style.fontFamily}`;
  context.textAlign = "center";
  context.textBaseline = "middle";

  const snap = (length) => Math.round(length * scale);
  const side = Math.min(grid.cellWidth, grid.cellHeight);
  const seam = snap(side >= 16 ? 2 : side >= 7 ? 1 : 0);
  grid.rows.forEach((cells, row) => {
    const top = snap(grid.y(row));
    const height = snap(grid.y(row + 1)) - top - seam;
    cells.forEach((cell, column) => {
      const left = snap(grid.x(column));
      const width = snap(grid.x(column) + grid.cellWidth) - left - seam;
      const colour = colourOf(cell, palette);
      context.fillStyle = `rgb(${colour.map(Math.round)})`;
      context.beginPath();
      context.roundRect(left, top, width, height, 2 * Math.max(seam - scale / 2, 0));
      context.fill();
      const caption = captionOf(cell, grid);
      if (!caption) return;
      context.fillStyle = inkOn(colour);
      context.fillText(caption, left + width / 2, top + height / 2 + scale);
    });
  });
}
