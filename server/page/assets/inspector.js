// Lets pointer and keyboard pick a part of a chart, and shows a tooltip for it.
import { html, render } from "./dom.js";
import { clamp } from "./numbers.js";
import { swatch } from "./parts.js";

const GAP = 14;
const MOVES = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [-Infinity, 0],
  End: [Infinity, 0],
};

// The chart says what a choice is:
//   choose(x, y): the choice at a position in `plot`, or null;
//   move(choice or null, dx, dy): its neighbour;
//   highlight(choice or null): marks it, and returns {x, y, title, rows: [[name, value, style]]}.
export class Inspector {
  #plot;
  #chart;
  #pointer = null;
  #choice = null;
  #tooltip = html("div", { class: "tooltip", role: "status", hidden: "" });

  constructor(plot, label, chart) {
    this.#plot = plot;
    this.#chart = chart;
    plot.tabIndex = 0;
    plot.role = "application";
    plot.ariaLabel = `${label}. The arrow keys read its values.`;
    plot.append(this.#tooltip);
    for (const type of ["pointermove", "pointerdown"]) {
      plot.addEventListener(type, (event) => this.#set([event.clientX, event.clientY], null));
    }
    plot.addEventListener("pointerleave", (event) => {
      if (event.pointerType !== "touch") this.#set(null, null);
    });
    plot.addEventListener("blur", () => this.#set(null, null));
    plot.addEventListener("keydown", (event) => this.#press(event));
    addEventListener("scroll", () => this.#choice !== null && this.refresh(), { capture: true });
  }

  // Call it after each drawing.
  refresh() {
    const box = this.#plot.getBoundingClientRect();
    if (this.#pointer) {
      const [x, y] = [this.#pointer[0] - box.left, this.#pointer[1] - box.top];
      this.#choice = y >= 0 && y <= box.height ? this.#chart.choose(x, y) : null;
    }
    const found = this.#chart.highlight(this.#choice);
    this.#tooltip.hidden = !found;
    if (found) this.#show(found, box.left + found.x, box.top + found.y);
  }

  #set(pointer, choice) {
    this.#pointer = pointer;
    this.#choice = choice;
    this.refresh();
  }

  #press(event) {
    if (event.key === "Escape") this.#set(null, null);
    if (!(event.key in MOVES) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.#set(null, this.#chart.move(this.#choice, ...MOVES[event.key]));
  }

  #show({ title, rows }, x, y) {
    const items = rows
      .filter(Boolean)
      .map(([name, value, style]) => [
        html("dt", {}, style && swatch(style), name),
        html("dd", {}, value),
      ]);
    render(this.#tooltip, html("h3", {}, title), html("dl", {}, items));
    const { offsetWidth: width, offsetHeight: height, style } = this.#tooltip;
    const maxLeft = document.documentElement.clientWidth - width - 4;
    style.left = `${clamp(x + GAP <= maxLeft ? x + GAP : x - GAP - width, 4, maxLeft)}px`;
    style.top = `${Math.min(y + GAP, innerHeight - height - 4)}px`;
  }
}
