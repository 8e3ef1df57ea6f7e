"""Train a small transformer on characters, quantize it to 4 bits, and sample from it.

The text is a multiplication table in words, so nothing is downloaded and every answer can be
checked. It takes a few seconds.
"""

import functools

import brazen.core as mx
from brazen import nn, optimizers, utils

ONES = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
QUESTIONS = {f"{ONES[a]} times {ONES[b]} is ": f"{a * b}." for a in range(10) for b in range(10)}
LINES = [question + answer for question, answer in QUESTIONS.items()]
ALPHABET = sorted(set("".join(LINES)))
LENGTH = max(map(len, LINES))

WIDTH, HEADS, LAYERS = 64, 4, 2
STEPS, BATCH = 250, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.rope = nn.RoPE(WIDTH // HEADS, base=100)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(
            nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def __call__(self, x: mx.array) -> mx.array:
        heads = mx.unflatten(self.qkv(self.attention_norm(x)), -1, (3 * HEADS, -1))
        q, k, v = mx.split(heads.swapaxes(1, 2), 3, axis=1)
        mixed = mx.fast.scaled_dot_product_attention(
            self.rope(q), self.rope(k), v, scale=q.shape[-1] ** -0.5, mask="causal"
        )
        x = x + self.out(mixed.swapaxes(1, 2).flatten(2))
        return x + self.mlp(x)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Embedding(len(ALPHABET), WIDTH),
        *(Block() for _ in range(LAYERS)),
        nn.RMSNorm(WIDTH),
        nn.Linear(WIDTH, len(ALPHABET)),
    )


def encode(text: str) -> mx.array:
    return mx.array([ALPHABET.index(character) for character in text])


def loss_of(model: nn.Module, lines: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(lines[:, :-1]), lines[:, 1:], reduction="mean")


def train(model: nn.Module, lines: mx.array) -> None:
    optimizer = optimizers.Adam(optimizers.cosine_decay(6e-3, STEPS), betas=(0.9, 0.95))
    # A compiled function must be told of the arrays that it reads and changes on the side.
    state = [model.state, optimizer.state, mx.random.state]

    @functools.partial(mx.compile, inputs=state, outputs=state)
    def step() -> mx.array:
        batch = lines[mx.random.randint(0, len(lines), (BATCH,))]
        loss, gradients = nn.value_and_grad(model, loss_of)(model, batch)
        optimizer.update(model, gradients)
        return loss

    for number in range(1, STEPS + 1):
        loss = step()
        mx.eval(loss, state)
        if number == 1 or number % 50 == 0:
            print(f"step {number}: loss {loss.item():.3f}")


def sample(model: nn.Module, text: str, temperature: float) -> str:
    """Continue `text` to a full stop."""
    while not text.endswith(".") and len(text) < LENGTH:
        logits = model(encode(text)[None])[0, -1]
        text += ALPHABET[mx.random.categorical(logits / temperature).item()]
    return text


def report(label: str, model: nn.Module, lines: mx.array) -> None:
    size = sum(part.nbytes for _, part in utils.tree_flatten(model.parameters()))
    right = sum(sample(model, question, 0.01) in LINES for question in QUESTIONS)
    loss = loss_of(model, lines).item()
    print(f"{label}: {size} bytes, loss {loss:.3f}, {right} of {len(QUESTIONS)} answers right")


def main() -> None:
    mx.random.seed(0)
    lines = mx.stack([encode(line.ljust(LENGTH, ".")) for line in LINES])
    model = make_model()
    train(model, lines)
    report("float32", model, lines)
    nn.quantize(model, group_size=32, bits=4)
    report("4-bit", model, lines)
    for first in ONES[5:]:
        print(sample(model, first, temperature=0.7))


if __name__ == "__main__":
    main()
