"""The disagreements with the wheel that random programs may meet; see docs/compatibility.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DERIVATIVE = r"^(vjp|jvp|second)\("


def first(outcome):
    while isinstance(outcome, list) and outcome:
        outcome = outcome[0]
    return outcome if isinstance(outcome, dict) else {}


class Evidence:
    """What a rule may ask of a step."""

    def __init__(self, step):
        self.text = step.expression
        self.ours, self.theirs = first(step.ours), first(step.theirs)
        self.input = step.inputs[0] if step.inputs else {"dtype": "", "data": np.zeros(1)}
        self.dtype, self.data = self.input["dtype"], self.input["data"]
        self.answered = "error" not in self.ours and "error" not in self.theirs

    def we_said(self, pattern):
        return re.search(pattern, self.ours.get("message", ""))

    def they_said(self, pattern):
        return re.search(pattern, self.theirs.get("message", ""))

    def only_they_said(self, pattern):
        return "error" not in self.ours and self.they_said(pattern)

    def involves(self, pattern):
        """Whether the input, or an array or dtype in the expression, has such a dtype."""
        return re.match(pattern, self.dtype) or re.search(rf"mx\.({pattern})", self.text)

    def ranks_differ(self):
        other = re.search(r"data\(\d+, (\(.*?\))", self.text)[1]
        return len(re.findall(r"\d+", other)) != self.data.ndim

    def agree_where_finite(self):
        ours, theirs = self.ours.get("data"), self.theirs.get("data")
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return False
        finite = np.isfinite(ours) & np.isfinite(theirs)
        return np.allclose(ours[finite], theirs[finite], rtol=1e-4, atol=1e-4)

    def has_special_values(self):
        return not np.isfinite(self.data).all() or re.search(r"mx\.\w+, True\)", self.text)


@dataclass
class Difference:
    reason: str
    expressions: str
    applies: Callable[[Evidence], object]


DIFFERENCES = [
    # More works here.
    Difference(
        "MLX lacks the rule or the kernel",
        "",
        lambda e: (
            e.they_said(
                "(?i)not (yet )?implemented|NYI|only supports float32|unsupported|Cannot vmap"
                "|only floating types|not yet support|svd. Arrays must|"
                "Not supported for (bool|complex)"
            )
            and ("error" not in e.ours or e.we_said("singular"))
        ),
    ),
    Difference(
        "scalars serve as arrays", "isclose|allclose", lambda e: e.only_they_said("incompat")
    ),
    Difference("median takes no axes", r"median\(\w+, \(\)", lambda e: e.only_they_said("flatten")),
    Difference(
        "integers are multiplied", "addmm|einsum", lambda e: e.only_they_said("Only inexact")
    ),
    Difference(
        "vectors are taken", "(gather|masked)_mm", lambda e: e.only_they_said("flatten|broadcast")
    ),
    Difference(
        "each operand has its own axis",
        "vecdot",
        lambda e: (e.answered and e.ranks_differ()) or e.only_they_said("axis"),
    ),
    Difference(
        "a value's leading ones are dropped, and empty blocks are written",
        r"assigned|\.at\[",
        lambda e: e.only_they_said(r"broadcast array of shape \(1|Negative dim|size 0"),
    ),
    Difference(
        "MLX misplaces a new axis",
        r"(\.at|np\.s_)\[.*(None|::-1, mx)",
        lambda e: e.only_they_said("broadcast|reshape"),
    ),
    Difference(
        "MLX's rule fails",
        DERIVATIVE,
        lambda e: (
            e.they_said("cotangents does not|respect to indices")
            or e.only_they_said(r"^\[(conv|fft)")
        ),
    ),
    Difference(
        "MLX trips over an empty array",
        "",
        lambda e: e.data.size == 0 and e.only_they_said("empty|too large|zero elements"),
    ),
    # Other errors.
    Difference(
        "a wrong type is named", "", lambda e: "error" in e.ours and e.they_said("std::bad_cast")
    ),
    Difference(
        "of two mistakes, either may be reported",
        r"(squeeze|linalg\.norm)\(.*(\(-?\d, |'fro')",
        lambda e: "error" in e.ours and "error" in e.theirs,
    ),
    Difference(
        "a norm's axes are checked",
        "linalg.norm",
        lambda e: e.we_said("(?i)axis") and not e.they_said("."),
    ),
    Difference(
        "bad matrices are named", "linalg", lambda e: e.we_said("NaN or an inf|positive def")
    ),
    Difference(
        "a wrong rank gets one type of error",
        "conv|fft",
        lambda e: e.we_said("(?i)ax[ei]s") and e.they_said("SmallVector|at least one dim"),
    ),
    Difference("the wheel runs with compile off", "^compiled", lambda e: e.we_said("Cannot eval")),
    Difference("MLX transforms what it cannot", "hadamard", lambda e: e.we_said("64|length")),
    Difference("inner lengths are checked", "segmented_mm", lambda e: e.we_said("inner")),
    Difference("integers cannot hold quotients", "divide", lambda e: e.we_said(r"\[at.divide")),
    Difference("a fill keeps its shape", "full_like", lambda e: e.we_said("Cannot fill")),
    Difference("an empty axis has no edge", r"pad\(", lambda e: e.we_said("is empty")),
    Difference(
        "the axes of a single element are checked",
        "softmax|logsumexp",
        lambda e: e.data.size <= 1 and e.we_said("(?i)axis"),
    ),
    # Other results.
    Difference(
        "an update of a whole array keeps its dtype and shape",
        r"(\.at|np\.s_)\[((None|\.\.\.|\(\))(, )?)+\]",
        lambda e: (
            e.we_said("broadcast|at.divide")
            or e.only_they_said("broadcast")
            or e.ours.get("dtype") != e.theirs.get("dtype")
        ),
    ),
    Difference(
        "integer statistics do not wrap",
        "mean|var|std|logsumexp|softmax|isclose|allclose|einsum|norm|round",
        lambda e: (
            e.answered
            and re.match("u?int|bool", e.dtype)
            and (e.involves("uint|bool") or "softmax" in e.text or abs(e.data * 1.0).max() > 2**7)
        ),
    ),
    Difference(
        "MLX's bounds wrap before it draws",
        r"randint\(-.*(uint|bool)",
        lambda e: e.answered,
    ),
    Difference(
        "no derivative passes through booleans",
        rf"{DERIVATIVE}.*(equal|less|greater|[<>]|[=!]=|\ball\(|\bany\(|\bis|close|logical_"
        "|bernoulli|bool_|nonzero)",
        lambda e: "data" in e.ours and not e.ours["data"].any(),
    ),
    Difference("MLX scales this gradient", rf"{DERIVATIVE}.*full_like\(x, x", lambda e: e.answered),
    Difference("MLX drops alpha and beta", "^jvp.*addmm", lambda e: e.answered),
    Difference(
        "MLX differentiates a condition", rf"{DERIVATIVE}.*where\(x, ", lambda e: e.answered
    ),
    Difference(
        "MLX misplaces the batch axis",
        r"^vmap.*(not_equal|!=|xor|minmax\(x, \(\)|split\(x, \[)",
        lambda e: e.answered,
    ),
    Difference(
        "MLX clamps a reversed slice's start under a transform",
        r"\(lambda.*-\d:-?\d?:-",
        lambda e: "error" not in e.ours,
    ),
    Difference(
        "NaN in a derivative at or past the edge of the domain",
        rf"{DERIVATIVE}.*(arc(sin|cos|tan)|cumprod|div|mod|remainder|pow|[/%]|\*\*|sqrt|log|recip)",
        lambda e: e.answered and e.agree_where_finite(),
    ),
    Difference(
        "infinities and NaNs become other integers",
        r"astype|cum(sum|prod)|full_like|from_fp8|assigned|\.at\[",
        lambda e: e.has_special_values() and "int" in e.ours.get("dtype", ""),
    ),
    Difference(
        "infinities and NaNs spread otherwise",
        r"addmm|outer|einsum|conv|attention|fft|linalg|\]\.m(ax|in)imum",
        lambda e: e.answered and e.has_special_values(),
    ),
    Difference(
        "MLX negates an unsigned value before it converts it",
        r"\]\.subtract\(.*(uint|bool)",
        lambda e: e.answered,
    ),
    Difference("a divisor is widened first", r"\]\.divide\(.*float16", lambda e: e.answered),
    Difference("complex // is division", rf"{DERIVATIVE}.*1j.* // ", lambda e: e.answered),
    Difference(
        "topk picks other ties",
        rf"{DERIVATIVE}.*(topk|partition)",
        lambda e: e.answered and np.isclose(e.ours["data"].sum(), e.theirs["data"].sum()),
    ),
    Difference("imaginary parts are kept", "conv", lambda e: e.answered and e.involves("complex")),
    Difference("False divides to False", "divmod", lambda e: e.ours.get("dtype") == "bool"),
    Difference(
        "the result is float", "hadamard", lambda e: e.answered and e.data.shape[-1:] in [(), (1,)]
    ),
    Difference("a norm is real", "linalg.norm", lambda e: e.theirs.get("dtype") == "complex64"),
    Difference(
        "complex infinities and NaNs, as from 0 ** 0, fall elsewhere",
        r"pow|\*\*|divide|prod|cumm",
        lambda e: e.theirs.get("dtype") == "complex64" and e.agree_where_finite(),
    ),
    Difference(
        "a kernel meets only zeros outside a short input",
        "conv",
        lambda e: (
            "error" not in e.ours
            and (
                0 in e.data.shape[1:-1]
                or (1 in e.data.shape[1:-1] and ("flip=True" in e.text or e.has_special_values()))
            )
        ),
    ),
    Difference(
        "MLX loses an odd length",
        "^jvp.*irfft",
        lambda e: e.answered and e.ours["data"].shape != e.theirs["data"].shape,
    ),
    Difference(
        "a tie goes as in maximum",
        rf"{DERIVATIVE}.*\]\.m(ax|in)imum",
        lambda e: e.answered and "mx.array" not in e.text,
    ),
    Difference(
        "MLX misreads float64", "quantized_matmul", lambda e: e.answered and e.dtype == "float64"
    ),
    Difference("whole numbers are hit", "linspace.*int", lambda e: e.answered),
    Difference(
        "half types accumulate in float32",
        "cum|sum|prod|mean|var|std",
        lambda e: e.answered and e.data.size > 16 and e.involves("b?float16"),
    ),
    Difference(
        "derivatives at infinities and NaNs are not defined",
        DERIVATIVE,
        lambda e: e.answered and e.has_special_values(),
    ),
]


def excuse(step):
    """Why the two sides may disagree on this step, or None."""
    evidence = Evidence(step)
    for difference in DIFFERENCES:
        if re.search(difference.expressions, step.expression) and difference.applies(evidence):
            return difference.reason
    return None
