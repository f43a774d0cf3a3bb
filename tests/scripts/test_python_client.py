"""examples/client.py, against real daemons."""

import sys

import pytest
from harness import ROOT, clean_environment
from installed import call


def client(cluster, *words, status=0):
    command = [sys.executable, ROOT / "examples/client.py", "--coordinator", cluster.address]
    return call(*command, *words, status=status, env=clean_environment(), cwd="/")


def test_it_submits_and_follows_a_job(cluster):
    cluster.start_worker()
    lines = client(cluster, "--train-iters", "3").stdout.splitlines()
    (job,) = cluster.call("jobs")
    losses = cluster.watch(job["job_id"]).column("lm_loss")
    steps = [f"step {number}: loss {loss:.4f}" for number, loss in enumerate(losses, 1)]
    assert lines[-4:] == [*steps, f"job {job['job_id']}: SUCCEEDED"]


def test_a_failed_job_fails_it(cluster, tmp_path):
    cluster.start_worker()
    last = client(cluster, "--data-path", tmp_path / "gone.txt", status=1).stdout.splitlines()[-1]
    assert "FAILED" in last
    assert "gone.txt" in last


@pytest.mark.parametrize(
    ("words", "named"),
    [(["--train-iters", "-1"], "INVALID_ARGUMENT"), (["--token-file", "/no/token"], "/no/token")],
)
def test_a_mistake_is_named_without_a_traceback(cluster, words, named):
    error = client(cluster, *words, status=1).stderr
    assert error.startswith("error: ")
    assert named in error


def test_it_trains_over_tls_with_the_users_token_only(bare_cluster, tmp_path):
    user, worker, cert, key = (tmp_path / name for name in ("user", "worker", "cert", "key"))
    user.write_text("the-users-token\n")
    worker.write_text("the-workers-token\n")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    call(*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
    bare_cluster.start_coordinator(
        "--token-file", user, "--worker-token-file", worker, "--tls-cert", cert, "--tls-key", key
    )
    bare_cluster.start_worker("--worker-token-file", worker, "--tls-ca", cert, wait=False)

    trained = client(bare_cluster, "--token-file", user, "--tls-ca", cert)
    assert trained.stdout.endswith(": SUCCEEDED\n")
    assert "UNAUTHENTICATED" in client(bare_cluster, "--tls-ca", cert, status=1).stderr
    assert "UNAVAILABLE" in client(bare_cluster, "--token-file", user, status=1).stderr
