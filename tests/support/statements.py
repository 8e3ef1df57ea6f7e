"""A case for `assert_matches_wheel` that lets a table of one-line programs be a test."""


def run_statements(m, source):
    """Runs statements joined by "; " among a few small arrays, and gives the last one's value."""
    mx = m.mx
    names = {"mx": mx, "np": m.np, "A": mx.array, "R": mx.random, "key": mx.random.key(7)}
    names |= {"a": mx.arange(12).reshape(3, 4), "f": mx.array([3.0, 1, 2, 1])}
    *statements, last = source.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)
