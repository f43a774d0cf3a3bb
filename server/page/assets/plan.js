// What validation made of a job: its patch plan and its diagnostics.
import { html } from "./dom.js";
import { badge, card, table } from "./parts.js";

// Formats [1, 2, 3, 7] as "1–3, 7".
function ranges(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.last === number - 1) runs.at(-1).last = number;
    else runs.push({ first: number, last: number });
  }
  return runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ");
}

// Like `ballast validate`, the page leaves out settings that are zero.
function isSet([, value]) {
  if (Array.isArray(value)) return value.length > 0;
  return value && value !== "0" && !String(value).endsWith("_UNSPECIFIED");
}

function valueText(name, value) {
  if (Array.isArray(value)) return ranges(value);
  if (typeof value === "object") {
    const fields = Object.entries(value).filter(isSet);
    return fields.map(([key, inner]) => `${key.replaceAll("_", " ")} ${valueText(key, inner)}`).join(", ");
  }
  const enumPrefix = `${name.toUpperCase()}_`;
  const text = String(value);
  return text.startsWith(enumPrefix) ? text.slice(enumPrefix.length).toLowerCase() : text;
}

function settings(patch) {
  const items = Object.entries(patch[patch.target] ?? {})
    .filter(isSet)
    .map(([name, value]) => {
      const label = html("span", { class: "muted" }, name.replaceAll("_", " "));
      return html("li", {}, label, " ", valueText(name, value));
    });
  return html("ul", { class: "settings" }, items);
}

const PATCH_COLUMNS = [
  { title: "Feature", style: "tight", cell: (patch) => patch.feature },
  { title: "Replaces", style: "optional", cell: (patch) => html("code", {}, patch.target) },
  { title: "Settings", style: "text", cell: settings },
];

export function patchCard(plan) {
  const caption = "The parts of the trainer that this job's flags replace";
  return card("Patch plan", caption, table(PATCH_COLUMNS, plan.patches));
}

function diagnostic({ severity, flags, message }) {
  const names = html(
    "p",
    { class: "flags" },
    flags.map((flag) => html("code", {}, `--${flag}`)),
  );
  return html(
    "li",
    {},
    badge(severity.toLowerCase()),
    html("div", {}, html("p", {}, message), names),
  );
}

export function diagnosticsCard({ diagnostics }) {
  const body =
    diagnostics.length > 0
      ? html("ul", { class: "diagnostics" }, diagnostics.map(diagnostic))
      : html("p", { class: "muted" }, "Validation has no warnings or notes for this job.");
  return card("Diagnostics", null, body);
}
