"""Tunes a model with TRL's SFTTrainer, and prints its speed. `tune.py` starts it."""

import argparse
import json
import resource
import tempfile
import time
from typing import Any

import datasets
import peft
import torch
import transformers
import trl


class TimedTrainer(trl.SFTTrainer):  # type: ignore[misc]
    """Notes each step's start and its tokens, without padding."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.steps: list[tuple[float, int]] = []

    def get_batch_samples(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        batches, labels = super().get_batch_samples(*arguments)
        padding = self.data_collator.pad_token_id
        self.steps.append((start, sum(real_tokens(batch, padding) for batch in batches)))
        return batches, labels


def real_tokens(batch: dict[str, torch.Tensor], padding: int) -> int:
    if "attention_mask" in batch:
        return int(batch["attention_mask"].sum())
    # A packed row's padding has position 0 throughout, and no conversation starts with that token.
    is_padding = (batch["position_ids"] == 0) & (batch["input_ids"] == padding)
    return int((~is_padding).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("config", type=json.loads, help="SFTConfig's fields, as JSON")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--lora-r", type=int)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    # Under LoRA the frozen base is in bf16 too. In full, autocast works on fp32 masters.
    dtype = torch.bfloat16 if options.lora_r and options.config["bf16"] else torch.float32
    lora = peft.LoraConfig(r=options.lora_r or 1, lora_alpha=32, target_modules="all-linear")
    with tempfile.TemporaryDirectory() as folder:
        fixed: dict[str, object] = {"use_cpu": True, "gradient_checkpointing": False}
        fixed |= {"assistant_only_loss": True}
        fixed |= {"save_strategy": "no", "report_to": "none", "optim": "adamw_torch_fused"}
        trainer = TimedTrainer(
            model=transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype),
            args=trl.SFTConfig(folder, **fixed, **options.config),
            train_dataset=datasets.Dataset.from_json(options.data, cache_dir=folder),
            peft_config=lora if options.lora_r else None,
        )
        trainer.train()
    timed = trainer.steps[options.warm_up :]
    result = {
        "tokens_per_second": sum(tokens for _, tokens in timed)
        / (time.perf_counter() - timed[0][0]),
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
