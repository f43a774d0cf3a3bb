// The memory estimate, beside what the ranks measured.
import * as format from "./format.js";
import { card, table } from "./parts.js";

const bytesColumn = (title, field) => ({
  title,
  style: "number",
  cell: (row) => format.bytes(row[field]),
});

const COLUMNS = [
  { title: "Held for", cell: (row) => row.name },
  bytesColumn("Estimated", "estimated"),
  bytesColumn("Measured", "measured"),
  {
    title: "Of estimate",
    style: "number optional",
    cell: (row) => format.percent(row.measured / row.estimated),
  },
];

const SAVING_COLUMNS = [
  { title: "Feature", cell: (saving) => saving.feature },
  bytesColumn("Saves", "bytes"),
];

export function memoryCard({ job, loads, summary }) {
  const onGpu = job.device === "cuda" && Boolean(job.plan.gpu_memory);
  const estimate = onGpu ? job.plan.gpu_memory : job.plan.memory;
  if (!estimate) return card("Memory", "It is estimated once a worker has read the job's files");
  const ranks = (summary ?? loads).ranks;
  const most = (field) => ranks.reduce((high, rank) => Math.max(high, rank[field]), 0) || undefined;
  const row = (name, estimated, measured, style) => ({ name, estimated, measured, style });
  const rows = [
    row("Weights, gradients and optimizer", estimate.state_bytes, most("state_bytes")),
    row("Activations", estimate.activation_bytes, most("activation_bytes")),
    onGpu
      ? row("Peak on the GPU", estimate.peak_bytes, most("peak_gpu_bytes"), "total")
      : row("Peak of the process", estimate.peak_bytes, most("peak_rss_bytes"), "total"),
  ];
  if (Number(estimate.worst_case_peak_bytes) > Number(estimate.peak_bytes)) {
    rows.push(row("Peak if the router collapses", estimate.worst_case_peak_bytes));
  }
  if (onGpu) rows.push(row("On the host", estimate.host_bytes, most("peak_rss_bytes")));
  return card("Memory", "Of the fullest rank; activations are estimated under even routing", [
    table(COLUMNS, rows, ({ style }) => ({ class: style })),
    estimate.savings.length > 0 && table(SAVING_COLUMNS, estimate.savings),
  ]);
}
