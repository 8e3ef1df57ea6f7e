"""Memory stays flat through many training steps, and bounded while a KV cache grows."""

import pytest

from robust.programs import MIB, run

TRAINING = """
        import random
        from brazen import nn, optimizers
        from robust.status import heap_in_use

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.embedding, self.head = nn.Embedding(64, 32), nn.Linear(32, 64)
                self.encoder = nn.TransformerEncoder(1, 32, 2, 64, dropout=0.1, checkpoint=True)

            def __call__(self, tokens):
                return self.head(self.encoder(self.embedding(tokens), "causal"))

        mx.random.seed(0)
        random.seed(0)
        model = Model()
        optimizer = optimizers.AdamW(optimizers.cosine_decay(3e-3, 2000))
        state = [model.state, optimizer.state, mx.random.state]

        def step(tokens):
            loss = lambda: nn.losses.cross_entropy(model(tokens), (tokens + 1) % 64).mean()
            value, gradients = nn.value_and_grad(model, loss)()
            optimizer.update(model, optimizers.clip_grad_norm(gradients, 1.0)[0])
            return value
"""


@pytest.mark.parametrize(
    ("wrapper", "evaluate"), [("step", "eval"), ("mx.compile(step, state, state)", "async_eval")]
)
def test_a_thousand_training_steps(wrapper, evaluate):
    program = f"""{TRAINING}
        step = {wrapper}
        for index in range(1001):
            loss = step(mx.random.randint(0, 64, (2, 8 * random.randint(1, 4))))
            mx.{evaluate}(loss, state)
            if index in (200, 1000):
                mx.synchronize()
                print(loss.item(), mx.get_active_memory(), heap_in_use(), status("RssAnon"))
    """
    figures = [float(word) for word in run(program)]
    loss, active, heap, resident = figures[:4]
    last_loss, last_active, last_heap, last_resident = figures[4:]
    assert last_loss < loss / 2
    assert last_active == active
    assert last_heap - heap < 1.5 * MIB
    # Freed pages stay resident, so this figure follows the longest that the job queue has been.
    assert last_resident - resident < 10 * MIB


@pytest.mark.parametrize("rounds", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_growing_caches_leave_a_bounded_footprint(rounds):
    """The sizes of Llama-3.2-1B's keys and values, regrown every 256 tokens as mlx-lm does."""
    program = f"""
        import random
        random.seed(0)
        mx.eval(mx.zeros(MIB))
        mx.clear_cache()
        before, worst = status("RssAnon"), 0
        for _ in range({rounds}):
            caches = [mx.zeros((8, 0, 64), mx.float16)] * 32
            for _ in range(random.randint(6, 16)):
                caches = [mx.concatenate([c, mx.ones((8, 256, 64), mx.float16)], 1) for c in caches]
                mx.eval(caches)
                worst = max(worst, status("RssAnon") - before - mx.get_peak_memory() * 9 // 8)
        del caches
        mx.clear_cache()
        print(worst // MIB, (status("RssAnon") - before) // MIB)
    """
    worst, left = map(int, run(program))
    assert worst <= 16 + 8  # The allocator's own slack, and the unused ends of huge pages.
    assert left <= 4
