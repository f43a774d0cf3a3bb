// The jobs, a page at a time, and the workers.
import { html, render } from "./dom.js";
import * as format from "./format.js";
import { sum } from "./numbers.js";
import { badge, bar, card, empty, table, tile } from "./parts.js";

const meter = (progress, text) => html("span", { class: "meter" }, progress, text);

function jobLink(job) {
  const href = `?${new URLSearchParams({ job: job.job_id })}`;
  return [
    html("a", { href }, format.jobName(job)),
    job.reason !== "" && html("div", { class: "reason" }, job.reason),
  ];
}

function jobProgress(job) {
  return meter(
    bar("Steps done", job.iteration, job.train_iters, format.stateWord(job)),
    `${format.count(job.iteration)} / ${format.count(job.train_iters)}`,
  );
}

function slotsInUse({ slots, free_slots: free }) {
  return meter(bar("Slots in use", slots - free, slots), `${slots - free} / ${slots}`);
}

function memoryReserved({ memory_bytes: total, free_memory_bytes: free }) {
  const text = `${format.bytes(total - free)} / ${format.bytes(total)}`;
  return meter(bar("Memory reserved", total - free, total), text);
}

const JOB_COLUMNS = [
  { title: "Job", style: "text", cell: jobLink },
  { title: "State", cell: (job) => badge(format.stateWord(job)) },
  { title: "Steps", cell: jobProgress },
  { title: "User", style: "text optional", cell: (job) => job.user },
  { title: "Id", style: "optional", cell: (job) => html("code", {}, job.job_id) },
  { title: "Ranks", style: "number optional", cell: (job) => format.count(job.world_size) },
  { title: "Attempt", style: "number optional", cell: (job) => job.attempt || format.MISSING },
  { title: "Submitted", style: "number optional", cell: (job) => format.time(job.submit_time) },
];

const WORKER_COLUMNS = [
  { title: "Worker", style: "text", cell: (worker) => worker.name },
  { title: "State", cell: (worker) => badge(worker.connected ? "connected" : "unreachable") },
  { title: "Slots in use", cell: slotsInUse },
  { title: "Device", style: "text optional", cell: (worker) => worker.gpu_name || "CPU" },
  { title: "Memory reserved", style: "optional", cell: memoryReserved },
  { title: "Metrics at", style: "optional", cell: (worker) => html("code", {}, worker.http) },
  { title: "Cores", style: "number optional", cell: (worker) => worker.cores },
  { title: "Version", style: "number optional", cell: (worker) => worker.version },
];

function tiles({ jobs, workers }, everyJobListed) {
  const inState = (word) => jobs.filter((job) => format.stateWord(job) === word).length;
  const scope = everyJobListed ? `of ${format.plural(jobs.length, "job")}` : "on this page";
  const connected = workers.filter((worker) => worker.connected);
  const slots = sum(connected, (worker) => worker.slots);
  const away = workers.length - connected.length;
  return html(
    "dl",
    { class: "tiles" },
    tile("Running", inState("running"), scope),
    tile("Queued", inState("queued"), scope),
    tile(
      "Workers",
      format.count(connected.length),
      away ? `${away} more unreachable` : "connected",
    ),
    tile(
      "Free slots",
      format.count(sum(connected, (worker) => worker.free_slots)),
      `of ${format.plural(slots, "slot")}`,
    ),
  );
}

function jobList({ jobs, next_page_token: next }, page) {
  const links = [
    page !== "" && html("a", { href: "./" }, "Newest jobs"),
    next !== "" && html("a", { href: `?${new URLSearchParams({ page: next })}` }, "Older jobs"),
  ];
  return [
    jobs.length > 0
      ? table(JOB_COLUMNS, jobs, (job) => ({ "data-key": job.job_id }))
      : empty("No jobs yet", "Queue one with ", html("code", {}, "ballast submit job.yaml")),
    links.some(Boolean) && html("nav", { class: "pages", "aria-label": "Pages of jobs" }, links),
  ];
}

function workerList(workers) {
  if (workers.length === 0) {
    return empty("No workers", "Jobs wait until one joins: ", html("code", {}, "ballast worker"));
  }
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  return table(WORKER_COLUMNS, workers.toSorted(byName), ({ worker_id: id }) => ({
    "data-key": id,
  }));
}

export class ClusterView {
  #main;
  #page;

  constructor(main, page) {
    this.#main = main;
    this.#page = page;
    this.url = `api/cluster?${new URLSearchParams({ page_token: page })}`;
  }

  show(data) {
    render(
      this.#main,
      html("h1", {}, "Jobs and workers"),
      tiles(data, this.#page === "" && data.next_page_token === ""),
      card("Jobs", "Newest first", jobList(data, this.#page)),
      card("Workers", null, workerList(data.workers)),
    );
  }

  showNotFound() {
    render(this.#main, empty("No such page of jobs", html("a", { href: "./" }, "See the newest")));
  }
}
