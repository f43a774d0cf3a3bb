"""Separately started daemons: the queue, the client commands and the gRPC API."""

import json
import re
import signal
import subprocess

from harness import (
    BIN,
    DENSE,
    ENDLESS,
    SPREAD,
    TIMEOUT,
    ballast,
    flags,
    http_get,
    json_lines,
    run,
    wait_for,
)

API = "ballast.v1.Coordinator/"


def spec_of(job):
    """A job as the JSON of a JobSpec."""
    fields = {name.replace("-", "_"): value for name, value in job.items()}
    fields["data_path"] = [str(fields["data_path"])]
    top = {name: fields.pop(name) for name in ("world_size", "threads_per_rank") if name in fields}
    return top | {"args": fields}


def test_a_submitted_job_is_the_same_job_as_a_run(cluster):
    cluster.start_worker("--slots", 2)
    job_id = cluster.submit(SPREAD | {"name": "mine", "log-interval": 3})
    events = cluster.watch(job_id)
    assert events.digest == run(SPREAD).digest
    assert cluster.watch(job_id).lines == events.lines
    assert cluster.call("jobs") == [events.of("state")[-1]]
    assert re.search(rf"{job_id} +mine .* SUCCEEDED .* 6/6", cluster.command("jobs").stdout)
    assert cluster.command("logs", job_id).stdout.count("| lm loss: ") == 2
    assert cluster.call("workers")[0]["free_slots"] == 2


def test_grpcurl_submits_and_watches_without_a_proto_file(cluster):
    cluster.start_worker("--slots", 2)
    assert "ballast.v1.Coordinator" in cluster.grpcurl(cluster.address, "list").stdout
    health = cluster.rpc("grpc.health.v1.Health/Check", {"service": "ballast.v1.Coordinator"})
    assert json.loads(health.stdout) == {"status": "SERVING"}

    job = json.loads(cluster.rpc(API + "SubmitJob", {"spec": spec_of(SPREAD)}).stdout)
    stream = cluster.rpc(API + "WatchJob", {"job_id": job["job_id"]}).stdout
    events = json.loads("[" + stream.replace("}\n{", "},{") + "]")
    assert sum("step" in event for event in events) == 6
    assert events[-1]["state"]["state"] == "JOB_STATE_SUCCEEDED"
    rest = cluster.rpc(API + "WatchJob", {"job_id": job["job_id"], "cursor": events[-2]["cursor"]})
    assert json.loads(rest.stdout) == events[-1]


def test_an_invalid_job_is_refused_with_its_diagnostics_in_the_details(cluster):
    spec = spec_of(DENSE | {"enable-expert-placement": True}) | {"extra_args": {"hiden-size": "1"}}
    request = json.dumps({"spec": spec})
    reply = cluster.grpcurl("-format-error", "-d", request, cluster.address, API + "SubmitJob")
    status = json.loads(reply.stderr)
    assert status["code"] == 3  # INVALID_ARGUMENT
    named = [detail["flags"] for detail in status["details"]]
    assert ["hiden-size"] in named
    assert ["enable-expert-placement", "num-experts"] in named
    assert "Did you mean" in cluster.command("submit", "--hiden-size=1", status=2).stderr
    assert cluster.call("jobs") == []

    spec["extra_args"] = {f"unknown-{i}": "" for i in range(500)}
    assert "ValidateJob lists all" in cluster.rpc(API + "SubmitJob", {"spec": spec}).stderr


def test_a_submission_with_the_same_key_is_the_same_job(cluster):
    keyed = DENSE | {"idempotency-key": "once"}
    assert cluster.submit(keyed) == cluster.submit(keyed) != cluster.submit(DENSE)
    refusal = cluster.command("submit", *flags(keyed | {"seed": 2}), status=2)
    assert "Use a new key" in refusal.stderr
    first = json.loads(cluster.rpc(API + "ListJobs", {"page_size": 1}).stdout)
    second = json.loads(
        cluster.rpc(API + "ListJobs", {"page_token": first["next_page_token"]}).stdout
    )
    assert second["jobs"][0]["job_id"] == cluster.submit(keyed) != first["jobs"][0]["job_id"]


def test_the_queue_goes_by_priority_then_age_and_gangs_wait_whole(cluster):
    cluster.start_worker("--slots", 2)
    blocker = cluster.submit(DENSE | ENDLESS)
    cluster.wait_for_step(blocker)
    too_big = cluster.submit(DENSE | {"world-size": 4, "priority": 9})
    old, young = cluster.submit(SPREAD), cluster.submit(SPREAD)
    small = cluster.submit(DENSE)
    urgent = cluster.submit(SPREAD | {"priority": 1})

    assert "Lacks 2 slots" in cluster.status(too_big)["reason"]
    assert "other jobs leave 1" in cluster.status(urgent)["reason"]
    assert cluster.status(small)["reason"] == f"Waits behind job {urgent}."
    assert cluster.call("workers")[0]["free_slots"] == 1

    assert cluster.call("cancel", blocker)[0]["state"] == "JOB_STATE_CANCELLED"
    cluster.watch(small)
    started = re.findall(r"job=(\w+) attempt=1 Starting", cluster.coordinator.log_path.read_text())
    assert started == [blocker, urgent, old, young, small]
    assert cluster.call("cancel", too_big)[0]["state"] == "JOB_STATE_CANCELLED"
    assert cluster.call("cancel", small)[0]["state"] == "JOB_STATE_SUCCEEDED"
    assert cluster.watch(blocker, status=1).states == ["QUEUED", "RUNNING", "CANCELLED"]


def test_bad_data_fails_a_job_by_name_before_it_takes_a_slot(cluster, tmp_path):
    cluster.start_worker()
    cluster.wait_for_step(cluster.submit(DENSE | ENDLESS))  # The one slot is taken.
    (tmp_path / "short.txt").write_text("too short")
    for name, cause in [
        ("absent.txt", "absent.txt' does not exist"),
        ("short.txt", "short.txt' has 9 tokens, and one sample needs 17"),
    ]:
        events = cluster.watch(cluster.submit(DENSE | {"data-path": tmp_path / name}), status=1)
        assert events.states == ["QUEUED", "FAILED"]
        assert cause in events.reason


def test_ctrl_c_on_watch_only_detaches(cluster):
    cluster.start_worker()
    job_id = cluster.submit(DENSE | ENDLESS)
    command = [BIN / "ballast", "watch", job_id, "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        env={"BALLAST_COORDINATOR": cluster.address},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it.
    ) as watch:
        assert any("step" in json.loads(line) for line in watch.stdout)
        watch.send_signal(signal.SIGINT)
        watch.wait(TIMEOUT)
    reached = int(cluster.status(job_id)["iteration"])
    wait_for(lambda: int(cluster.status(job_id)["iteration"]) > reached, "another step")


def test_daemons_read_a_config_file_and_log_json_in_which_text_stays_text(bare_cluster, tmp_path):
    (tmp_path / "c.yaml").write_text("log-format: json\n")
    (tmp_path / "w.yaml").write_bytes(b"\xef\xbb\xbfslots: 2\r\nlog_format: json\r\nname: w-1\r\n")
    bare_cluster.start_coordinator("--config", tmp_path / "c.yaml")
    worker = bare_cluster.start_worker("--config", tmp_path / "w.yaml")
    name = 'a"b\n\x1b[2J{}%s'
    job_id = bare_cluster.submit(SPREAD | {"name": name})
    assert bare_cluster.watch(job_id).of("state")[0]["name"] == name
    assert r'a"b\x0a\x1b[2J{}%s' in bare_cluster.command("status", job_id).stdout

    assert (worker.stop(), bare_cluster.coordinator.stop()) == (0, 0)
    lines = json_lines(worker.log_path.read_text())
    finished = [(n["job"], n["attempt"], n["rank"]) for n in lines if n["message"] == "Finished."]
    assert sorted(finished) == [(job_id, 1, 0), (job_id, 1, 1)]
    assert any(
        n.get("job") == job_id for n in json_lines(bare_cluster.coordinator.log_path.read_text())
    )


def test_a_daemon_that_cannot_start_says_why(cluster, tmp_path):
    def refusal(status, **changes):
        settings = {"state-dir": tmp_path / "other", "listen": "127.0.0.1:0", "http": "127.0.0.1:0"}
        return ballast("coordinator", *flags(settings | changes), status=status).stderr

    assert "Give --listen another address" in refusal(1, listen=cluster.address)
    assert "Give --http another address" in refusal(1, http=cluster.coordinator.http)
    assert "Another coordinator" in refusal(1, state_dir=tmp_path / "state")
    assert "add --insecure" in refusal(2, listen="0.0.0.0:0")
    assert http_get(cluster.coordinator.http, "/healthz") == "ok\n"


def test_clients_say_what_is_missing(cluster):
    assert "There is no job 'nope'" in cluster.command("status", "nope", status=2).stderr
    cluster.coordinator.stop()
    assert "Cannot reach the coordinator" in cluster.command("jobs", status=1).stderr
