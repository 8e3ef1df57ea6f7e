"""mlx-lm on the demo model. One job does it all, since importing takes seconds."""

import os

import mlx_lm
import mlx_lm.lora
import numpy as np
from mlx_lm.generate import generate_step
from mlx_lm.models import qwen2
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


def check_a_pipeline_gives_the_same_probabilities(world):
    def probabilities(model):
        steps = generate_step(mx.arange(40), model, max_tokens=6, prefill_step_size=16)
        return mx.stack([logprobs for _, logprobs in steps])

    mx.random.seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 50, "num_hidden_layers": 5}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = qwen2.Model(qwen2.ModelArgs("qwen2", rms_norm_eps=1e-5, **sizes, **heads))
    expected = probabilities(model)
    model.model.pipeline(world)
    assert len(model.layers) < 3
    np.testing.assert_allclose(probabilities(model), expected, atol=1e-5)


def check_chat(world):
    output = in_process("chat", "--model", MODEL, "--max-tokens", 12)
    assert ("Paris" in output) == (world.rank() == 0), output


def check_data_parallel_lora(world):
    model, tokenizer = mlx_lm.load(MODEL)
    mlx_lm.lora.load = lambda *_, **__: (model, tokenizer)
    flags = ["--batch-size", 3, "--num-layers", 4, "--learning-rate", 3e-4]
    # Only rank 0 reports.
    if world.rank() == 0:
        run = train(MODEL, os.environ["DATA"], os.environ["ADAPTER"], *flags, steps=6)
        assert run.after < 0.8 * run.before, run
    else:
        words = ["lora", "--train", "--model", MODEL, "--data", os.environ["DATA"], "--iters", 6]
        in_process(*words, "--adapter-path", os.environ["ADAPTER"], "--steps-per-report", 1, *flags)
    weights = mx.concatenate([a.flatten() for _, a in tree_flatten(model.trainable_parameters())])
    everyone = np.array(mx.distributed.all_gather(weights[None]))
    assert (everyone == everyone[0]).all()
