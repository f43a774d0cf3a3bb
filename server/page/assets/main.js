// Picks the view that the address names.
import { ClusterView } from "./cluster_view.js";
import { JobView } from "./job_view.js";
import { poll } from "./poll.js";

const query = new URLSearchParams(location.search);
const main = document.querySelector("main");
main.replaceChildren();
poll(
  query.has("job")
    ? new JobView(main, query.get("job"))
    : new ClusterView(main, query.get("page") ?? ""),
);
