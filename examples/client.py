"""Submits a small job to a coordinator and follows it. Needs grpcio and grpcio-tools."""

import argparse
import sys
from pathlib import Path

import grpc

EXAMPLES = Path(__file__).resolve().parent
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

# grpcio-tools compiles the protos as they are imported, and looks for them on sys.path.
sys.path.append(str(EXAMPLES.parent / "proto"))
api, services = grpc.protos_and_services("ballast/v1/coordinator.proto")
events = grpc.protos("ballast/v1/event.proto")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", default="127.0.0.1:7460", help="its host:port")
    parser.add_argument("--token-file", type=Path, help="a file with the users' token")
    parser.add_argument("--tls-ca", type=Path, help="the coordinator's authority, as PEM")
    parser.add_argument("--data-path", default=EXAMPLES / "corpus.txt", help="text on the workers")
    parser.add_argument("--train-iters", type=int, default=20, help="steps to train")
    return parser.parse_args()


def connect(options: argparse.Namespace) -> grpc.Channel:
    address = options.coordinator
    # A token never leaves this machine in the clear.
    if options.tls_ca or (options.token_file and address.rpartition(":")[0] not in LOOPBACK):
        authority = options.tls_ca.read_bytes() if options.tls_ca else None
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(authority))
    return grpc.insecure_channel(address)


def train(options: argparse.Namespace) -> bool:
    metadata = []
    if options.token_file:
        token = options.token_file.read_text("utf-8-sig").strip()
        metadata.append(("authorization", f"Bearer {token}"))
    args = {
        "num_layers": 2,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "seq_length": 64,
        "num_experts": 4,
        "micro_batch_size": 4,
        "lr": 1e-3,
        "train_iters": options.train_iters,
        "data_path": [str(options.data_path)],
    }
    spec = {"name": "from-python", "args": args}

    with connect(options) as channel:
        coordinator = services.CoordinatorStub(channel)
        job = coordinator.SubmitJob(api.SubmitJobRequest(spec=spec), metadata=metadata, timeout=30)
        for event in coordinator.WatchJob(
            api.WatchJobRequest(job_id=job.job_id), metadata=metadata
        ):
            if event.HasField("step"):
                print(f"step {event.step.iteration}: loss {event.step.lm_loss:.4f}", flush=True)
            elif event.HasField("state"):
                job = event.state
                state = events.JobState.Name(job.state).removeprefix("JOB_STATE_")
                print(f"job {job.job_id}: {state} {job.reason}".rstrip(), flush=True)
    return bool(job.state == events.JOB_STATE_SUCCEEDED)


if __name__ == "__main__":
    try:
        sys.exit(0 if train(read_options()) else 1)
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(f"error: {error}")
