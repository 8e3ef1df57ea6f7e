"""One-line programs on arrays of 1, 2, 3, ... that run on both Brazen and the MLX wheel."""

from support.mlx_wheel import assert_matches_wheel


def _evaluate(m, line):
    def ramp(*shape):
        return m.mx.arange(1.0, float(m.np.prod(shape)) + 1).reshape(shape)

    names = {"mx": m.mx, "A": m.mx.array, "fft": m.mx.fft, "linalg": m.mx.linalg, "ramp": ramp}
    return eval(line, names)


def assert_line_matches_wheel(line, raises=False, tolerance=None):
    assert_matches_wheel(_evaluate, line, raises=raises, rtol=tolerance, atol=tolerance)
