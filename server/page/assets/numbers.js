// Arithmetic that the charts share.

export const sum = (items, value = (item) => item) =>
  items.reduce((total, item) => total + Number(value(item)), 0);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The index of the value that is closest to `target`.
export function nearest(values, target) {
  const distance = (index) => Math.abs(values[index] - target);
  return values.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

// The least of 1, 2 or 5 times a power of ten that is at least `least`.
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

// The multiples of `step` from `low` to `high`.
export function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step || 0);
}
