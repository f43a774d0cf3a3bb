"""What the commands say, and in which order."""

import json
import re
import subprocess
import urllib.parse

import grpc
import pytest
from harness import BIN, DENSE, TIMEOUT, ballast, clean_environment, flags, validate

SCRIPT = f"torchrun --nproc_per_node 1 pretrain_gpt.py {' '.join(flags(DENSE))} "
RECOMPUTE = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"


def test_help_starts_with_an_example_and_the_common_flags():
    text = ballast("run", "--help").stdout
    assert ballast("help", "run").stdout == text
    assert text.splitlines()[1].startswith("Example: ballast run ")
    common = text.partition("Common flags:\n")[2].partition("\n\n")[0]
    assert "--data-path" in common
    assert "--adam-beta2" not in common
    assert re.search(r"--adam-beta2 NUMBER .* Default: 0\.999\.", text)
    assert "Did you mean `validate`?" in ballast("valdate", status=2).stderr


def test_validate_leads_with_its_verdict_and_errors_and_folds_its_notes():
    words = ["validate", *flags(DENSE | {"use-flash-attn": True, "num-attention-heads": 5})]
    lines = ballast(*words, status=2).stdout.splitlines()
    assert lines[0] == "The job is refused: 1 error."
    assert lines[2].startswith("error: ")
    assert "Add --notes to see 1 note." in lines
    assert "use-flash-attn" not in "".join(lines)
    assert "--use-flash-attn" in ballast(*words, "--notes", status=2).stdout


@pytest.mark.parametrize("folder", ["org/model", "/absent/model"])
def test_a_model_that_is_not_here_is_named_with_the_way_to_get_it(folder):
    text = ballast("validate", *flags(DENSE | {"load": folder})).stdout
    assert re.search(r"warning: .*model' does not exist on this machine.*hf download", text), text


def test_unset_removes_any_flag_of_a_script_or_a_file(tmp_path):
    (script := tmp_path / "job.sh").write_text(f"{SCRIPT} {RECOMPUTE} --load old --sft")
    (file := tmp_path / "job.json").write_text(json.dumps(DENSE | {"bf16": True}, default=str))
    names = ["recompute-granularity", "recompute-method", "recompute_num_layers", "load", "sft"]

    def args(*words):
        return json.loads(ballast("validate", *words, "--json").stdout)["plan"]["args"]

    plain = validate(DENSE)["plan"]["args"]
    assert args(script, "--unset", *names) == plain
    assert args("--unset", "bf16", file) == plain
    assert "names no flag" in ballast("validate", file, "--unset", "bf61", status=2).stderr


@pytest.mark.parametrize("text", ["if true; then", "echo no launcher", None])
def test_a_script_that_cannot_be_read_still_gets_a_json_report(tmp_path, text):
    if text:
        (tmp_path / "job.sh").write_text(text)
    report = json.loads(ballast("validate", tmp_path / "job.sh", "--json", status=2).stdout)
    assert not report["valid"]
    assert "job.sh" in report["diagnostics"][0]["message"]


def test_a_scripts_own_warnings_are_in_its_report(tmp_path):
    (tmp_path / "job.sh").write_text(f"source absent.sh\n{SCRIPT}")
    report = json.loads(ballast("validate", tmp_path / "job.sh", "--json").stdout)
    assert any("absent.sh" in said["message"] for said in report["diagnostics"])


def test_submit_waits_for_a_coordinator_that_is_starting_and_logs_takes_f(bare_cluster):
    command = [BIN / "ballast", "submit", *flags(DENSE), "--coordinator", bare_cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as submit:
        bare_cluster.start_coordinator()
        job_id = submit.communicate(timeout=TIMEOUT)[0].decode().strip()
    assert submit.returncode == 0
    bare_cluster.start_worker()
    assert "iteration" in bare_cluster.command("logs", "-f", job_id).stdout
    assert "'-x' is neither" in bare_cluster.command("logs", "-x", job_id, status=2).stderr


@pytest.mark.parametrize("name", ["unknown-flag", "未知" * 20])
def test_a_refusal_fits_in_the_trailers_that_any_client_takes(cluster, name):
    def field(number, payload):
        tag, size = [number << 3 | 2], len(payload)
        tag = tag if tag[0] < 128 else [tag[0] % 128 + 128, tag[0] // 128]
        return bytes(tag + ([size] if size < 128 else [size % 128 + 128, size // 128])) + payload

    # SubmitJobRequest's `spec`, with 40 entries in its `extra_args`.
    request = field(1, b"".join(field(21, field(1, f"{name}{i}".encode())) for i in range(40)))
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_metadata_size", 1 << 20)]
    with (
        grpc.insecure_channel(cluster.address, options) as channel,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        channel.unary_unary("/ballast.v1.Coordinator/SubmitJob")(request, timeout=TIMEOUT)
    message = refusal.value.details()
    assert message.endswith("ValidateJob lists all the diagnostics.")
    details = dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]
    assert len(urllib.parse.quote(message, safe=" ")) + len(details) * 4 / 3 < 7800


def test_thousands_of_unknown_keys_get_a_short_refusal(tmp_path):
    (tmp_path / "job.yaml").write_text("".join(f"unknown-key-{n}: 1\n" for n in range(24_000)))
    result = ballast("validate", tmp_path / "job.yaml", status=2)
    assert 0 < len((result.stdout + result.stderr).splitlines()) < 200
