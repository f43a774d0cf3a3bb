"""A tokenizer of bytes with three special tokens, made with the `tokenizers` library."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

END, START, END_OF_TURN = 256, 257, 258
SIZE = 259


def byte_tokenizer(adds_start=False, swapped=""):
    """A printable ASCII character's id is its code. The two letters of `swapped` trade theirs."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = [*alphabet[-33:], *alphabet[:-33]]
    ids = {letter: id for id, letter in enumerate(letters)}
    if swapped:
        ids[swapped[0]], ids[swapped[1]] = ids[swapped[1]], ids[swapped[0]]
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<s>", "<|end|>"])
    if adds_start:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", START)]
        )
    return tokenizer
