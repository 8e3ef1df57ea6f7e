"""Folders that hold a small tokenizer, made without Brazen."""

import json

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from lm.samples import byte_level, sentence_piece

SPACE = "\u2581"
TURN = [{"role": "user", "content": "an object"}]
PLAIN_TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"


def byte_level_tokenizer():
    """It cuts digits apart, as the demo model's does."""
    tokenizer = Tokenizer.from_str(byte_level()[0].to_str())
    steps = [pre_tokenizers.Digits(individual_digits=True), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece_tokenizer(scheme=None):
    """As Llama 2's file has it, or with a Metaspace `scheme` as Mistral's does."""
    tokens = sentence_piece()[1]["tokenizer.ggml.tokens"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    cuts = ((token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token)))
    merges = [pair for pair in cuts if vocabulary.keys() >= set(pair)]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(tokens[:3])
    if scheme:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, scheme, split=False)
    else:
        steps = [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
        tokenizer.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(
        steps + [decoders.Strip(" ", left=1)] * (scheme != "never")
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def write_folder(folder, tokenizer, config=None, **settings):
    has_bos = tokenizer.token_to_id("<s>") is not None
    roles = {"bos_token": "<s>", "eos_token": "</s>"} if has_bos else {"eos_token": "<|endoftext|>"}
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(roles | settings))
    (folder / "config.json").write_text(json.dumps(config or {"model_type": "llama"}))
    return folder


def edit(path, change):
    """Let `change` alter a JSON file's content in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
