"""The checks that every back end must pass, with NumPy as the reference."""

import ml_dtypes
import numpy as np

from comm.ranks import DTYPES, call

REDUCTIONS = {"all_sum": np.add, "all_max": np.maximum, "all_min": np.minimum}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def is_exact(dtype):
    return dtype.kind in "biu"


def assert_reduced(op, inputs, result, label):
    if is_exact(result.dtype):
        expected = REDUCTIONS[op].reduce(inputs, dtype=result.dtype)
        np.testing.assert_array_equal(result, expected, label)
        return
    if op == "all_sum" and result.dtype.kind == "c":
        inputs, result = inputs.view(np.float32), result.view(np.float32)
    wide = np.complex128 if result.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore"):
        inputs, actual = inputs.astype(wide), result.astype(wide)
        expected = REDUCTIONS[op].reduce(inputs)
        # Each of the additions rounds a partial sum, which the sum of magnitudes bounds.
        roundings = len(inputs) - 1 if op == "all_sum" else 0
        bound = roundings * float(ml_dtypes.finfo(result.dtype).eps) * np.abs(inputs).sum(0)
        close = np.isfinite(expected) & (np.abs(actual - expected) <= bound)
    assert np.all(close | (actual == expected) | np.isnan(actual) & np.isnan(expected)), label


class Suite:
    """Adds calls on the group of `ranks` to a job's scripts. `verify` checks what they gave."""

    def __init__(self, job, seed):
        self.job = job
        self.ranks = list(range(job.size))
        self.random = np.random.default_rng(seed)
        self.checks = []

    def verify(self):
        self.job.assert_all_ok()
        for check in self.checks:
            check()

    def values(self, name, count):
        """A row for each rank."""
        dtype, shape = numpy_dtype(name), (len(self.ranks), count)
        if name == "bool":
            return self.random.random(shape) < 0.5
        if is_exact(dtype):
            data = self.random.bytes(shape[0] * count * dtype.itemsize)
            return np.frombuffer(data, dtype).reshape(shape)
        values = self.random.standard_normal(shape, np.float32)
        if name == "complex64":  # Real parts tie, so that the imaginary ones count.
            values = values.round() + 1j * self.random.standard_normal(shape, np.float32)
        if count > 20:
            spots = self.random.integers(count, size=(shape[0], len(SPECIAL)))
            np.put_along_axis(values, spots, [SPECIAL], 1)
        return values.astype(dtype)

    def _calls(self, op, name, inputs, out_bytes, place, peer=0):
        """`place` gives a rank's offsets of input and output. Gives a reader of the outputs."""
        steps, spans = [], []
        for index, rank in enumerate(self.ranks):
            data = inputs[index].tobytes()
            in_at, out_at = place(index) if place else (0, len(data))
            block = bytearray(b"\xa5" * (max(in_at + len(data), out_at + out_bytes) + 8))
            block[in_at : in_at + len(data)] = data
            steps.append(self.job.add(rank, call(op, block, name, peer, len(data), in_at, out_at)))
            spans.append((block, out_at, out_at + out_bytes))

        def outputs():
            for step, (before, begin, end) in zip(steps, spans, strict=True):
                untouched = (
                    step.block[:begin] == before[:begin] and step.block[end:] == before[end:]
                )
                assert untouched, f"{step.line} wrote outside its output"
                yield step.block[begin:end]

        return outputs

    def all_reduce(self, op, name, count, in_place, inputs=None):
        inputs = self.values(name, count) if inputs is None else inputs
        outputs = self._calls(op, name, inputs, inputs[0].nbytes, in_place and (lambda _: (0, 0)))

        def check():
            label = f"{op} of {count} {name}"
            results = set(outputs())
            assert len(results) == 1, f"The ranks' bits differ after {label}"
            assert_reduced(op, inputs, np.frombuffer(results.pop(), inputs.dtype), label)

        self.checks.append(check)

    def sum_scatter(self, name, count, placing):
        inputs = self.values(name, count * len(self.ranks))
        share = count * inputs.itemsize
        place = [None, lambda _: (0, 0), lambda index: (0, index * share)][placing]
        outputs = self._calls("sum_scatter", name, inputs, share, place)

        def check():
            result = np.frombuffer(b"".join(outputs()), inputs.dtype)
            assert_reduced("all_sum", inputs, result, f"sum_scatter of {count} {name}")

        self.checks.append(check)

    def _expect(self, outputs, expected, label):
        def check():
            assert all(output == expected.tobytes() for output in outputs()), label

        self.checks.append(check)

    def all_gather(self, name, count, placing):
        inputs = self.values(name, count)
        place = [None, lambda _: (0, 0), lambda index: (index * inputs[0].nbytes, 0)][placing]
        outputs = self._calls("all_gather", name, inputs, inputs.nbytes, place)
        self._expect(outputs, inputs, f"all_gather of {count} {name}")

    def broadcast(self, name, count, root):
        inputs = self.values(name, count)
        outputs = self._calls("broadcast", name, inputs, inputs[0].nbytes, lambda _: (0, 0), root)
        self._expect(outputs, inputs[root], f"broadcast of {count} {name} from {root}")

    def send(self, name, count, source, target):
        sent = self.values(name, count)[0]
        self.job.add(self.ranks[source], call("send", sent.tobytes(), name, target))
        step = self.job.add(self.ranks[target], call("recv", bytes(sent.nbytes), name, source))
        self._expect(lambda: [step.block], sent, f"send of {count} {name}, {source} to {target}")

    def each_call(self, name, count):
        size, pick = len(self.ranks), self.random.integers
        for op in REDUCTIONS:
            self.all_reduce(op, name, count, pick(2))
        self.sum_scatter(name, -(-count // size), pick(3))
        self.all_gather(name, -(-count // size), pick(3))
        self.broadcast(name, count, pick(size))
        if size > 1:
            self.send(name, count, *self.random.permutation(size)[:2])

    def add_everything(self):
        size = len(self.ranks)
        for name in DTYPES:
            self.each_call(name, int(self.random.integers(21, 300)))
            self.each_call(name, int(2 ** self.random.uniform(0, 14)))
        for count in (0, 1, size - 1, size + 1):
            self.each_call("float32", count)
        # Just past the small algorithm, and past a whole number of pieces with a short last share.
        self.each_call("bfloat16", (64 << 10) // size + 1)
        self.each_call("int8", (256 << 10) * size + 1)
        # More pieces than are in flight at once.
        count = (5 << 15) + 3
        for placing in range(3):
            self.sum_scatter("int64", count, placing)
        self.all_gather("int64", count, 1)
        self.all_reduce("all_sum", "int64", count * size - 1, False)
        self.broadcast("int64", count, size - 1)
        for source, target in np.ndindex(size, size):
            if source != target:
                self.send("int32", 20_000, source, target)
        one_nan = np.array([[1], [np.nan], [3], [4]][:size], np.float32)
        self.all_reduce("all_min", "float32", 1, False, one_nan)
        zeros = np.array([[0.0, -0.0], [-0.0, 0.0]] * 2, np.float32)[:size]
        self.all_reduce("all_max", "float32", 2, True, zeros)
        self.job.add_to_all("barrier")
        self.add_splits()

    def add_splits(self):
        """Odd and even ranks, and then all in reverse, split once more."""
        everyone = self.ranks
        self.split([rank % 2 for rank in everyone], [-1] * len(everyone))
        self.job.add_to_all("leave")
        self.split([7] * len(everyone), everyone[::-1])
        self.ranks = everyone[::-1]
        self.split([int(rank > 0) for rank in everyone], [0] * len(everyone))
        self.job.add_to_all("leave")
        self.job.add_to_all("leave")
        self.ranks = everyone
        self.each_call("int32", 5)

    def split(self, colors, keys):
        parent = self.ranks
        for rank, color, key in zip(parent, colors, keys, strict=True):
            self.job.add(rank, f"split {color} {key}")
        for color in set(colors):
            members = sorted((keys[i], i) for i in range(len(parent)) if colors[i] == color)
            self.ranks = [parent[i] for _, i in members]
            texts = [f"{self.job.backend} {i} {len(members)}" for i in range(len(members))]
            steps = [self.job.add(rank, "describe") for rank in self.ranks]
            self.checks.append(
                lambda steps=steps, texts=texts: np.testing.assert_equal(
                    [step.text for step in steps], texts
                )
            )
            self.each_call("float32", 100)
            self.all_reduce("all_sum", "int32", 100_000, True)
        self.ranks = parent
