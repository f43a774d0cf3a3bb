"""TLS, tokens, and what a daemon exposes."""

import base64
import http.client
import json
import re
import ssl
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import (
    DENSE,
    ENDLESS,
    ROOT,
    SPREAD,
    TIMEOUT,
    Cluster,
    ballast,
    descendants,
    flags,
    http_get,
    tool,
    wait_for,
)

TOKENS = {"user": "user-1f3c9a7d", "worker": "worker-8b2e4d60", "wrong": "user-1f3c9a7e"}
USER_CALLS = re.findall(r"rpc (\w+)\(", (ROOT / "proto/ballast/v1/coordinator.proto").read_text())
ASSETS = [path.name for path in (ROOT / "server/page/assets").iterdir() if path.suffix != ".html"]
PAGE_ROUTES = ["/", "/api/cluster", "/api/job?id=none", *(f"/assets/{name}" for name in ASSETS)]


def certificate(folder, name, *issuer):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    )
    command += " -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    signer = ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else []
    subprocess.run(
        [*command.split(), *signer, "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return cert, key


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    for role, token in TOKENS.items():
        (folder / role).write_bytes(f"\ufeff{token} \r\n".encode())  # As an editor may save it.
    authority = certificate(folder, "authority")
    intermediate = certificate(folder, "intermediate", *authority)
    cert, key = certificate(folder, "own", *intermediate)
    cert.write_text(cert.read_text() + intermediate[0].read_text())
    found = {role: folder / role for role in TOKENS} | {
        "ca": authority[0],
        "cert": cert,
        "key": key,
    }
    found["other_cert"], found["other_key"] = certificate(folder, "other")
    return SimpleNamespace(**found)


@pytest.fixture(scope="module")
def secured(files, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("secured"))
    cluster.start_coordinator(
        *("--token-file", files.user, "--worker-token-file", files.worker, "--log-level", "debug"),
        *("--tls-cert", files.cert, "--tls-key", files.key),
    )
    cluster.credentials = ["--token-file", files.user, "--tls-ca", files.ca]
    yield cluster
    cluster.close()


def https_get(cluster, files, path, headers):
    context = ssl.create_default_context(cafile=files.ca)
    connection = http.client.HTTPSConnection(cluster.coordinator.http, context=context)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    return response, body


def bearer(role):
    return {"Authorization": f"Bearer {TOKENS[role]}"} if role else {}


def grpc_error(cluster, files, method, role, *headers):
    headers += tuple(f"{name}: {value}" for name, value in bearer(role).items())
    words = [word for header in headers for word in ("-H", header)]
    command = ["grpcurl", "-cacert", files.ca, *words, "-d", "{}", cluster.address, method]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT).stderr


@pytest.mark.parametrize(
    "method", [*(f"Coordinator/{name}" for name in USER_CALLS), "WorkerLink/Attach"]
)
def test_every_call_needs_its_roles_token(secured, files, method):
    own, other = ("worker", "user") if method.startswith("WorkerLink") else ("user", "worker")
    errors = {
        role: grpc_error(secured, files, f"ballast.v1.{method}", role) for role in (None, *TOKENS)
    }
    assert "Code: Unauthenticated" in errors[None]
    assert "Code: Unauthenticated" in errors["wrong"]
    assert "Code: PermissionDenied" in errors[other]
    assert re.fullmatch(r"|.*Code: (InvalidArgument|NotFound)\n.*", errors[own], re.DOTALL)


def test_every_route_of_the_page_needs_the_users_token(secured, files):
    basic = base64.b64encode(f"anyone:{TOKENS['user']}".encode()).decode()
    for path in PAGE_ROUTES:
        for role in (None, "wrong", "worker"):
            response, _ = https_get(secured, files, path, bearer(role))
            assert response.status == 401, (path, role)
            assert response.headers["WWW-Authenticate"].startswith("Basic")
        for headers in (bearer("user"), {"Authorization": f"Basic {basic}"}):
            assert https_get(secured, files, path, headers)[0].status == (
                404 if "none" in path else 200
            )


def test_health_and_metrics_need_no_token(secured, files):
    for path in ("/healthz", "/readyz", "/metrics", "/targets"):
        assert https_get(secured, files, path, {})[0].status == 200
    assert grpc_error(secured, files, "grpc.health.v1.Health/Check", None) == ""


def test_a_job_trains_over_tls_and_no_secret_leaks(secured, files):
    variables = {"BALLAST_WORKER_TOKEN_FILE": str(files.worker), "BALLAST_TLS_CA": str(files.ca)}
    prefix = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())]
    worker = secured.start("worker", "--coordinator", secured.address, "--slots", 2, prefix=prefix)
    job_id = secured.submit(SPREAD | ENDLESS)
    secured.wait_for_step(job_id)
    texts = [
        Path(f"/proc/{pid}/{part}").read_text()
        for pid in worker.trainers()
        for part in ("environ", "cmdline")
    ]
    assert len(texts) == 4
    assert not any(str(files.worker) in text for text in texts)
    texts += [http_get(worker.http, "/metrics")]
    texts += [
        https_get(secured, files, path, bearer("user"))[1]
        for path in ("/metrics", f"/api/job?id={job_id}")
    ]
    secured.command("cancel", job_id)
    texts += [secured.command("logs", job_id, "--json").stdout]
    prying = DENSE | {"data-path": files.worker, "tokenizer-type": "NullTokenizer", "vocab-size": 9}
    assert "the worker's own files" in secured.watch(secured.submit(prying), status=1).reason
    texts += [path.read_text("latin-1") for path in secured.folder.rglob("*") if path.is_file()]
    for secret in (*TOKENS.values(), files.key.read_text().splitlines()[1]):
        assert not any(secret in text for text in texts)


def test_a_user_cannot_pose_as_a_worker(secured, files):
    poser = secured.start_worker("--token-file", files.user, "--tls-ca", files.ca, wait=False)
    wait_for(lambda: "the other role's" in poser.log_path.read_text(), "the refusal")
    assert poser.http not in [worker["http"] for worker in secured.call("workers")]


def test_a_client_is_told_which_credential_it_lacks(secured, files):
    def error(*words, status=1):
        return ballast("jobs", "--coordinator", secured.address, *words, status=status).stderr

    assert "If it uses TLS, add --tls-ca" in error("--token-file", files.user)
    assert "that --tls-ca vouches for" in error("--tls-ca", files.other_cert)
    assert "needs a token. Give --token-file" in error("--tls-ca", files.ca)
    assert "is not a certificate" in error("--tls-ca", files.user, status=2)
    refusal = error("--token-file", files.key, status=2)
    assert "does not hold a token" in refusal
    assert files.key.read_text().splitlines()[1] not in refusal


@pytest.mark.parametrize(
    ("method", "role"), [("Coordinator/ListJobs", "user"), ("WorkerLink/Attach", "worker")]
)
def test_another_protocol_is_refused_by_name(secured, files, method, role):
    headers = ("ballast-protocol: 2", "ballast-version: 7.0.0")
    error = grpc_error(secured, files, f"ballast.v1.{method}", role, *headers)
    ours = ballast("--version").stdout.split()[1]
    assert (
        f"is Ballast 7.0.0 with protocol 2, and the coordinator is {ours} with protocol 1" in error
    )


def test_a_daemon_refuses_to_go_beyond_loopback_unprotected(files, tmp_path):
    def refusal(daemon, settings):
        return ballast(daemon, *flags(settings), status=2, cwd=tmp_path).stderr

    tls = {"tls-cert": files.cert, "tls-key": files.key}
    for flag in ("listen", "http"):
        wide = {flag: "0.0.0.0:0"}
        assert "--tls-cert, --tls-key, --token-file, --worker-token-file;" in refusal(
            "coordinator", wide
        )
        assert "Add --worker-token-file;" in refusal(
            "coordinator", wide | tls | {"token-file": files.user}
        )
    same = {"token-file": files.user, "worker-token-file": files.user}
    assert "the same token" in refusal("coordinator", same)
    assert "is not the key of" in refusal("coordinator", tls | {"tls-key": files.other_key})

    wide = {"http": "0.0.0.0:0"}
    assert "Add --worker-token-file, --tls-ca;" in refusal("worker", wide | {"root": tmp_path})
    assert "Add --root" in refusal("worker", wide | {"insecure": True})
    exposed = {"worker-token-file": files.worker, "root": files.worker.parent}
    assert "is a secret within a --root" in refusal("worker", exposed)
    assert list(tmp_path.iterdir()) == []


def test_nothing_listens_beyond_loopback_by_default(cluster, tmp_path):
    worker = cluster.start_worker("--slots", 2)
    cluster.wait_for_step(cluster.submit(SPREAD | ENDLESS | {"save": tmp_path / "save"}))
    ours = [cluster.coordinator.process.pid, worker.process.pid, *descendants(worker.process.pid)]
    listing = subprocess.check_output([tool("ss"), "-Htulnp"], text=True).splitlines()
    for pid in ours:
        addresses = [line.split()[4] for line in listing if f"pid={pid}," in line]
        assert addresses
        assert all(re.fullmatch(r"\[?(::ffff:)?127\.0\.0\.1]?:\d+", one) for one in addresses)


def test_another_sites_name_for_loopback_gets_no_answer(cluster):
    def status(host):
        connection = http.client.HTTPConnection(cluster.coordinator.http)
        connection.request("GET", "/api/cluster", headers={"Host": host})
        answer = connection.getresponse().status
        connection.close()
        return answer

    assert [status(host) for host in ("localhost", "LOCALHOST:80", "[::1]:9", "127.0.0.1")] == [
        200
    ] * 4
    assert [status(host) for host in ("site.example", "127.0.0.1.example:7461")] == [421] * 2


def test_watchers_and_requests_have_their_limits(bare_cluster):
    bare_cluster.start_coordinator("--max-watchers", 1)
    job_id = bare_cluster.submit(DENSE)
    request = json.dumps({"job_id": job_id})
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        request,
        bare_cluster.address,
        "ballast.v1.Coordinator/WatchJob",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        watcher.stdout.readline()
        assert "--max-watchers" in bare_cluster.command("watch", job_id, status=1).stderr
        bare_cluster.command("cancel", job_id)
        watcher.stdout.read()
    assert bare_cluster.watch(job_id, status=1).states == ["QUEUED", "CANCELLED"]

    huge = json.dumps({"spec": {"name": "x" * 2**20}})
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        "@",
        bare_cluster.address,
        "ballast.v1.Coordinator/SubmitJob",
    ]
    assert (
        "limit of 1 MiB"
        in subprocess.run(command, input=huge, capture_output=True, text=True).stderr
    )
