"""A GGUF model's logits in float64 NumPy, straight from the file's own names and conventions."""

import gguf
import numpy as np


def read_gguf(path):
    """A file's keys as Python values, and its tensors by name, as the `gguf` package reads them."""
    reader = gguf.GGUFReader(path)
    keys = {name: field.contents() for name, field in reader.fields.items()}
    return keys, {tensor.name: tensor for tensor in reader.tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float64)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def relative_error(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(expected)


class Reference:
    def __init__(self, path, window=None):
        keys, tensors = read_gguf(path)
        self.window = window
        self.architecture = keys["general.architecture"]
        self.keys = {key.removeprefix(f"{self.architecture}."): keys[key] for key in keys}
        self.tensors = {name: values_of(tensor) for name, tensor in tensors.items()}
        for name in [name for name in tensors if name.endswith(".scale")]:
            weight = self.tensors[name.removesuffix("scale") + "weight"]
            weight *= self.tensors[name].reshape(*weight.shape[:-2], 1, 1)

    def linear(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def norm(self, name, x):
        if f"{name}.weight" not in self.tensors:
            return x
        mean_square = (x * x).mean(-1, keepdims=True) + self.keys[
            "attention.layer_norm_rms_epsilon"
        ]
        return x / np.sqrt(mean_square) * self.tensors[f"{name}.weight"]

    def rope(self, x):
        size, base = x.shape[-1], self.keys["rope.freq_base"]
        pairs = np.arange(size // 2)
        speeds = base ** (-2 * pairs / size) / self.tensors.get("rope_freqs.weight", 1)
        factor, stretched, gain = self.keys.get("rope.scaling.factor", 1), 1, 1
        if self.keys.get("rope.scaling.type") == "yarn":
            # Pairs that turn over 32 times in the original context stay, those under once stretch.
            context = self.keys["rope.scaling.original_context_length"]
            fast, slow = size / 2 * np.log(context / (2 * np.pi * np.array([32, 1]))) / np.log(base)
            stretched = np.interp(pairs, [np.floor(fast), np.ceil(slow)], [0, 1])
            gain = (1 + 0.1 * np.log(factor)) * self.keys.get("rope.scaling.attn_factor", 1)
        speeds = speeds * (1 - stretched + stretched / factor)
        first, second = (2 * pairs, 2 * pairs + 1)
        if self.architecture != "llama":
            first, second = pairs, pairs + size // 2
        turn = gain * np.exp(1j * np.outer(np.arange(x.shape[-2]), speeds))
        turned = (x[..., first] + 1j * x[..., second]) * turn
        return np.concatenate([turned.real, turned.imag], -1)

    def attention(self, layer, x):
        count, size = len(x), self.keys["attention.key_length"]
        q, k, v = (
            self.linear(f"{layer}.attn_{part}", x).reshape(count, -1, size).swapaxes(0, 1)
            for part in "qkv"
        )
        q = self.rope(self.norm(f"{layer}.attn_q_norm", q))
        k = self.rope(self.norm(f"{layer}.attn_k_norm", k))
        k, v = (np.repeat(part, len(q) // len(part), 0) for part in (k, v))
        visible = np.tri(count) - np.tri(count, k=-(self.window or count))
        scores = np.where(visible, q @ k.swapaxes(1, 2) / np.sqrt(size), -np.inf)
        mixed = (softmax(scores) @ v).swapaxes(0, 1).reshape(count, -1)
        return self.linear(f"{layer}.attn_output", mixed)

    def feed_forward(self, layer, x):
        suffix = "_exps" if "expert_count" in self.keys else ""
        gate, up, down = (
            self.tensors[f"{layer}.ffn_{part}{suffix}.weight"].swapaxes(-1, -2)
            for part in ("gate", "up", "down")
        )
        gated = x @ gate
        result = (gated / (1 + np.exp(-gated)) * (x @ up)) @ down
        if not suffix:
            return result
        scores = self.linear(f"{layer}.ffn_gate_inp", x)
        least = np.sort(scores)[:, [-self.keys["expert_used_count"]]]
        return np.einsum("te,etd->td", softmax(np.where(scores >= least, scores, -np.inf)), result)

    def logits(self, tokens):
        x = self.tensors["token_embd.weight"][tokens]
        for layer in (f"blk.{index}" for index in range(self.keys["block_count"])):
            x = x + self.attention(layer, self.norm(f"{layer}.attn_norm", x))
            x = x + self.feed_forward(layer, self.norm(f"{layer}.ffn_norm", x))
        head = "output" if "output.weight" in self.tensors else "token_embd"
        return self.linear(head, self.norm("output_norm", x))

    def greedy(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]
