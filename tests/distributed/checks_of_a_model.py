"""Unmodified mlx-lm on the demo model. One job does it all, since importing takes seconds."""

import os

import mlx_lm
import mlx_lm.lora
import numpy as np
from mlx_lm.utils import sharded_load

import brazen.core as mx
from brazen.utils import tree_flatten
from train.runs import in_process, train

MODEL = os.environ["MODEL"]


def tokens_of(model, tokenizer):
    model.set_dtype(mx.float32)
    turn = {"role": "user", "content": "Write a story about a lighthouse."}
    prompt = tokenizer.apply_chat_template([turn], add_generation_prompt=True)
    return [step.token for step in mlx_lm.stream_generate(model, tokenizer, prompt, 24)]


def check_a_third_of_each_layer_gives_the_same_tokens(world):
    model, tokenizer = sharded_load(MODEL, tensor_group=world)
    whole = mlx_lm.load(MODEL, lazy=True)[0]
    shares, wholes = (dict(tree_flatten(each.parameters())) for each in (model, whole))
    divided = [name for name in wholes if "_proj" in name]
    assert len(divided) == 7 * len(whole.layers)
    assert all(3 * shares[name].size == wholes[name].size for name in divided)
    total = sum(share.nbytes for share in shares.values())
    assert total <= mx.get_active_memory() < 1.05 * total

    everyone = mx.distributed.all_gather(mx.array([tokens_of(model, tokenizer)])).tolist()
    if world.rank() == 0:
        assert len(everyone[0]) == 24 and everyone == [tokens_of(whole, tokenizer)] * 3


def check_chat(world):
    output = in_process("chat", "--model", MODEL, "--max-tokens", 12)
    assert ("Paris" in output) == (world.rank() == 0), output


def check_data_parallel_lora(world):
    model, tokenizer = mlx_lm.load(MODEL)
    mlx_lm.lora.load = lambda *_, **__: (model, tokenizer)
    flags = ["--batch-size", 3, "--num-layers", 4, "--learning-rate", 3e-4]
    if world.rank() == 0:
        run = train(MODEL, os.environ["DATA"], os.environ["ADAPTER"], *flags, steps=6)
        assert run.after < 0.8 * run.before, run
    else:
        words = ["lora", "--train", "--model", MODEL, "--data", os.environ["DATA"], "--iters", 6]
        in_process(*words, "--adapter-path", os.environ["ADAPTER"], "--steps-per-report", 1, *flags)
    weights = mx.concatenate([a.flatten() for _, a in tree_flatten(model.trainable_parameters())])
    everyone = np.array(mx.distributed.all_gather(weights[None]))
    assert (everyone == everyone[0]).all()
