"""Tiny chat models, and conversations to tune them on."""

import json
import random

from reference_models import import_transformers, tiny_model
from tiny_tokenizers import END_OF_TURN, SIZE, byte_tokenizer

TEMPLATE = """\
{%- for message in messages -%}
  {{ '<s>' + message.role[0] + '\\n' }}
  {%- if message.role == 'assistant' -%}
    {% generation %}{{ message.content }}<|end|>{% endgeneration %}
  {%- else -%}
    {{ message.content }}<|end|>
  {%- endif -%}
{%- endfor -%}
{{ '<s>a\\n' if add_generation_prompt }}"""
FAMILIES = {
    "dense": ("llama", {}),
    "moe": (
        "qwen2_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
        | {"shared_expert_intermediate_size": 20},
    ),
}
TUNE = {"stage": "sft", "seq-length": 64, "micro-batch-size": 2, "threads-per-rank": 1, "lr": 1e-3}


def chat_tokenizer(template=TEMPLATE):
    return import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(), eos_token="<|endoftext|>", chat_template=template
    )


def chat_model(family, folder):
    model_type, settings = FAMILIES[family]
    model = tiny_model(model_type, vocab_size=SIZE, eos_token_id=END_OF_TURN, **settings)
    model.save_pretrained(folder)
    chat_tokenizer().save_pretrained(folder)
    return model


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def words(rng, most):
    return "".join(rng.choices("abcdefgh", k=rng.randint(1, most)))


def conversations(count, seed=0):
    """One or two exchanges, of 10 to 64 tokens in all."""
    rng = random.Random(seed)
    texts = ([words(rng, 12) for _ in range(rng.choice([2, 2, 4]))] for _ in range(count))
    return [{"messages": turns(*each)} for each in texts]


def pairs(count):
    rng = random.Random(1)
    return [{key: words(rng, 20) for key in ("prompt", "chosen", "rejected")} for _ in range(count)]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
