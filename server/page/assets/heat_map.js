// Each expert's load, layer by layer, with the rank that holds it.
import { html, render, svg } from "./dom.js";
import * as format from "./format.js";
import { HeatGrid } from "./heat_grid.js";
import { FULL_SHARE, paint } from "./heat_paint.js";
import { Inspector } from "./inspector.js";
import { clamp, sum } from "./numbers.js";
import { swatch } from "./parts.js";

function legend(layers) {
  const dead = sum(layers, (layer) => layer.balance?.dead_experts ?? 0);
  const ramp = (side) => html("span", { class: `ramp ${side}` });
  return [
    html("li", {}, `1/${FULL_SHARE}×`, ramp("low"), "even share", ramp("high"), `${FULL_SHARE}×`),
    html(
      "li",
      {},
      swatch("dead"),
      dead > 0 ? format.plural(dead, "dead expert") : "No dead experts",
    ),
  ];
}

export class HeatMap {
  #layers = [];
  #byRank = true;
  #grid = null;
  #canvas = html("canvas", { "aria-hidden": "true" });
  #labels = svg("g");
  #cursor = svg("g");
  #overlay = svg("svg", { "aria-hidden": "true" }, this.#labels, this.#cursor);
  #plot = html("div", { class: "plot heat" }, this.#canvas, this.#overlay);
  #scroller = html("div", { class: "scroller" }, this.#plot);
  #legend = html("ul", { class: "legend" });
  #inspector = new Inspector(this.#plot, "Load by layer and expert", this);
  element = html("div", {}, this.#scroller, this.#legend);
  caption = html("span");
  control = html(
    "div",
    { class: "switch", role: "group", "aria-label": "Order of the experts" },
    this.#orderButton("By rank", true),
    this.#orderButton("By expert", false),
  );

  constructor() {
    let width = 0;
    // Drawing changes the height, which an observer must not do to its own element at once.
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width !== width) requestAnimationFrame(() => this.#draw());
      width = contentRect.width;
    }).observe(this.#scroller);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  // Whether it needs the page's whole width.
  get isLarge() {
    return this.#layers.length > 12 || this.#layers[0]?.tokens.length > 32;
  }

  update({ iteration, layers }) {
    this.#layers = layers;
    render(this.caption, `Moving average of tokens, at step ${format.count(iteration)}`);
    render(this.#legend, legend(layers));
    this.#draw();
  }

  // A choice is {row, column}.
  choose(x, y) {
    return this.#grid?.cellAt(x, y) ?? null;
  }

  move(choice, dx, dy) {
    if (!choice) return { row: 0, column: 0 };
    return {
      row: clamp(choice.row + dy, 0, this.#grid.rows.length - 1),
      column: clamp(choice.column + dx, 0, this.#grid.columns - 1),
    };
  }

  highlight(choice) {
    const cell = choice && this.#grid.rows[choice.row]?.[choice.column];
    if (!cell) {
      render(this.#cursor);
      return null;
    }
    const { cellWidth: width, cellHeight: height } = this.#grid;
    const [x, y] = [this.#grid.x(choice.column), this.#grid.y(choice.row)];
    render(
      this.#cursor,
      svg("rect", { class: "outline", x: x - 1, y: y - 1, width, height, rx: 2 }),
    );
    const { layer, balance, rank_tokens: rankTokens } = this.#layers[choice.row];
    const rows = [
      cell.dead && ["Dead", "no token for 10 steps", "dead"],
      ["Rank", cell.rank],
      ["Tokens per step", format.count(cell.tokens)],
      ["Of an even share", format.ratio(cell.share)],
      ["Its rank's tokens", format.count(rankTokens[cell.rank])],
      ["Layer's imbalance", format.ratio(balance?.imbalance)],
      ["Best without replicas", format.ratio(balance?.lower_bound)],
    ];
    return {
      x: x + width / 2,
      y: y + height - 8,
      title: `Layer ${layer}, expert ${cell.expert}`,
      rows,
    };
  }

  #orderButton(name, byRank) {
    const button = html("button", { type: "button", "aria-pressed": String(byRank) }, name);
    button.addEventListener("click", () => {
      for (const other of this.control.children) other.ariaPressed = String(other === button);
      this.#byRank = byRank;
      this.#draw();
    });
    return button;
  }

  #draw() {
    const width = this.#scroller.clientWidth;
    if (this.#layers.length === 0 || width === 0) return;
    const grid = (this.#grid = new HeatGrid(this.#layers, this.#byRank, width));
    this.#plot.style.width = `${grid.width}px`;
    this.#overlay.setAttribute("width", grid.width);
    this.#overlay.setAttribute("height", grid.height);
    paint(this.#canvas, grid);
    render(this.#labels, grid.labels());
    this.#inspector.refresh();
  }
}
