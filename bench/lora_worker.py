"""One side of bench/lora.py. It describes itself, and then takes a step for each request."""

import json
import sys
from types import SimpleNamespace

import numpy as np
from common import Channel, describe_brazen, timed
from zoo.published import MODELS

MODEL = MODELS["smollm2-135m"]  # mlx-lm and transformers use the same names.
SCALE = 20.0
LEARNING_RATE = 1e-5


def random_batch(options: SimpleNamespace) -> np.ndarray:
    """Each sequence has one more token than the model sees, to be the last target."""
    shape = (options.batch, options.tokens + 1)
    return np.random.default_rng(0).integers(MODEL["vocab_size"], size=shape)


def serve_brazen(options: SimpleNamespace, channel: Channel) -> None:
    import brazen

    brazen.alias_mlx()
    from mlx_lm.models import llama
    from mlx_lm.tuner import trainer
    from mlx_lm.tuner.utils import linear_to_lora_layers

    import brazen.core as mx
    from brazen import nn, optimizers, utils

    model = llama.Model(llama.ModelArgs.from_dict(MODEL))
    model.set_dtype(mx.bfloat16)
    nn.quantize(model)
    model.freeze()
    lora = {"rank": options.rank, "scale": SCALE, "dropout": 0.0}
    linear_to_lora_layers(model, options.layers, lora)
    mx.eval(model.parameters())
    trainable = sum(part.size for _, part in utils.tree_flatten(model.trainable_parameters()))
    channel.request()
    channel.answer({"about": describe_brazen(), "trainable": trainable})

    class Reporter(trainer.TrainingCallback):
        def on_train_loss_report(self, report: dict) -> None:
            seconds = 1 / report["iterations_per_second"]
            channel.answer({"seconds": seconds, "loss": report["train_loss"]})
            channel.request()

    endless = sys.maxsize
    arguments = trainer.TrainingArgs(
        batch_size=options.batch,
        iters=endless,
        steps_per_report=1,
        steps_per_save=endless,
        max_seq_length=options.tokens + 1,
        grad_checkpoint=options.grad_checkpoint,
    )
    data = [(sequence, 0) for sequence in random_batch(options).tolist()]
    channel.request()
    optimizer = optimizers.Adam(LEARNING_RATE)
    trainer.train(model, optimizer, data, args=arguments, training_callback=Reporter())


def serve_torch(options: SimpleNamespace, channel: Channel) -> None:
    import peft
    import torch
    import transformers

    config = transformers.LlamaConfig(**MODEL, use_cache=False, attn_implementation="sdpa")
    last = MODEL["num_hidden_layers"]
    lora = peft.LoraConfig(
        r=options.rank,
        lora_alpha=SCALE * options.rank,
        target_modules=[f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")],
        layers_to_transform=list(range(last - options.layers, last)),
    )
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), lora).train()
    if options.grad_checkpoint:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        # Otherwise the gradient is carried down through the layers that are not adapted.
        model.disable_input_require_grads()
    parameters = [part for part in model.parameters() if part.requires_grad]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE)
    batch = torch.from_numpy(random_batch(options))

    def step() -> float:
        # The logits get no name, so that they are freed before the backward pass.
        loss = torch.nn.functional.cross_entropy(
            model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten()
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    channel.request()
    about = f"PyTorch {torch.__version__}, PEFT {peft.__version__}"
    channel.answer({"about": about, "trainable": sum(part.numel() for part in parameters)})
    while True:
        channel.request()
        seconds, loss = timed(step)
        channel.answer({"seconds": seconds, "loss": loss})


if __name__ == "__main__":
    side, settings = sys.argv[1:]
    serve = {"brazen": serve_brazen, "torch": serve_torch}[side]
    serve(SimpleNamespace(**json.loads(settings)), Channel())
