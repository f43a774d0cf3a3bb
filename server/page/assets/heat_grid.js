// Where each expert's cell lies in the heat map, and the labels around the cells.
import { svg } from "./dom.js";
import * as format from "./format.js";
import { clamp, multiples, nearest, sum } from "./numbers.js";

const MARGIN = { left: 44, right: 66, top: 24, bottom: 24 };
const LEAST_CELL_WIDTH = 3;
const LINE_HEIGHT = 13;
const ROW_HEIGHTS = { least: 9, most: 46, together: 184 };

function cellsOf({ tokens, ranks, dead_experts: deadExperts }, byRank) {
  const mean = sum(tokens) / tokens.length || 1;
  const cells = tokens.map((load, expert) => ({
    expert,
    rank: ranks[expert],
    tokens: load,
    share: load / mean,
    dead: deadExperts.includes(expert),
  }));
  return byRank ? cells.sort((a, b) => a.rank - b.rank) : cells;
}

// Picks every 1st, 2nd, 4th... of `count` items that are `pitch` apart, so that no labels overlap.
function labelled(count, pitch, labelSize) {
  return multiples(2 ** Math.max(0, Math.ceil(Math.log2(labelSize / pitch))), 0, count - 1);
}

const text = (x, y, anchor, content, style) =>
  svg("text", { x, y, "text-anchor": anchor, class: style }, content);

// If `byRank` is true, each rank's experts are side by side. Every rank holds the same number.
export class HeatGrid {
  constructor(layers, byRank, availableWidth) {
    this.layers = layers;
    this.byRank = byRank;
    this.rows = layers.map((layer) => cellsOf(layer, byRank));
    this.columns = this.rows[0].length;
    this.groups = byRank ? new Set(layers[0].ranks).size : 1;
    this.perGroup = this.columns / this.groups;
    const inner = availableWidth - MARGIN.left - MARGIN.right;
    this.gap = clamp(Math.floor(inner / this.groups / 10), 1, 10);
    const gaps = this.gap * (this.groups - 1);
    this.cellWidth = Math.max((inner - gaps) / this.columns, LEAST_CELL_WIDTH);
    const { least, most, together } = ROW_HEIGHTS;
    const square = Math.min(this.cellWidth, 20, (3 * together) / layers.length);
    this.cellHeight = Math.floor(clamp(Math.max(together / layers.length, square), least, most));
    this.width = Math.floor(this.x(this.columns - 1) + this.cellWidth + MARGIN.right + 1e-6);
    this.height = this.y(layers.length) + MARGIN.bottom;
  }

  x(column) {
    return MARGIN.left + column * this.cellWidth + Math.floor(column / this.perGroup) * this.gap;
  }

  y(row) {
    return MARGIN.top + row * this.cellHeight;
  }

  // Returns {row, column}, or null for a position outside the cells.
  cellAt(x, y) {
    const row = Math.floor((y - MARGIN.top) / this.cellHeight);
    if (!this.rows[row] || x < MARGIN.left || x > this.width - MARGIN.right) return null;
    const centres = this.rows[row].map((_, column) => this.x(column) + this.cellWidth / 2);
    return { row, column: nearest(centres, x) };
  }

  labels() {
    const bottom = this.y(this.rows.length);
    const rows = labelled(this.rows.length, this.cellHeight, LINE_HEIGHT).map((row) =>
      text(MARGIN.left - 8, this.y(row + 0.5) + 4, "end", this.layers[row].layer),
    );
    const rotated = `translate(10 ${(MARGIN.top + bottom) / 2}) rotate(-90)`;
    const middle = (MARGIN.left + this.width - MARGIN.right) / 2;
    return [
      rows,
      this.#imbalances(),
      this.byRank ? this.#rankLabels() : this.#expertLabels(),
      svg("text", { transform: rotated, "text-anchor": "middle" }, "Layer"),
      text(this.width - 1, MARGIN.top - 10, "end", "Imbalance"),
      text(
        middle,
        bottom + 20,
        "middle",
        this.byRank ? "Experts, by the rank that holds them" : "Expert",
      ),
    ];
  }

  // Shows each layer's imbalance as a number if the rows are tall enough, and otherwise as a bar.
  #imbalances() {
    const values = this.layers.map((layer) => layer.balance?.imbalance ?? 1);
    const figure = (y, value) => text(this.width - 1, y, "end", format.ratio(value));
    if (this.cellHeight >= LINE_HEIGHT) {
      return values.map((value, row) => figure(this.y(row + 0.5) + 4, value));
    }
    const worst = Math.max(...values);
    const x = this.width - MARGIN.right + 10;
    const bars = values.map((value, row) => {
      const width = 1 + ((MARGIN.right - 12) * (value - 1)) / (worst - 1 || 1);
      const height = this.cellHeight - 3;
      return svg("rect", { class: "excess", x, y: this.y(row) + 1, width, height });
    });
    return [bars, figure(this.y(values.length) + 12, worst)];
  }

  #expertLabels() {
    return labelled(this.columns, this.cellWidth, 26).map((column) =>
      text(this.x(column) + this.cellWidth / 2, MARGIN.top - 10, "middle", column),
    );
  }

  #rankLabels() {
    const span = this.perGroup * this.cellWidth;
    return labelled(this.groups, span + this.gap, 22).map((rank) => {
      const name = span >= 56 ? `Rank ${rank}` : rank;
      const centre = this.x(rank * this.perGroup) + span / 2;
      return text(centre, MARGIN.top - 10, "middle", name, "strong");
    });
  }
}
