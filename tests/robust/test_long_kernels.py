"""Ctrl-C stops one long kernel half way, and a long graph lets other threads evaluate."""

import pytest

from robust.programs import run

# Each is one kernel that takes many seconds on any machine, with a result of 256 MiB or more.
ONES = "ones = lambda *shape: mx.broadcast_to(mx.array(1.0), shape)"
KERNELS = {
    "matmul": "ones(1 << 14, 1 << 12) @ ones(1 << 12, 1 << 14)",
    "batched matmul": "mx.ones((32, 1, 2048, 256)).reshape(32, 2048, 256) @ ones(256, 4096)",
    "attention": "mx.fast.scaled_dot_product_attention(*[ones(1, 16, 1 << 16, 64)] * 3, scale=1)",
    "convolution": "mx.conv1d(ones(1, 1 << 21, 64), ones(64, 512, 64))",
    "quantized": "mx.quantized_matmul(ones(1 << 16, 4096), *mx.quantize(ones(4096, 4096)))",
}


def interrupted(kernel, start, threads):
    program = f"""
        {ONES}
        result = {KERNELS[kernel]}
        {start}
        press_ctrl_c()
        try:
            mx.eval(result)
        except KeyboardInterrupt:
            mx.synchronize()
            print(mx.get_active_memory() < result.nbytes)
            print((ones(512, 512) @ ones(512, 512)).min().item())
    """
    return run(program, BRAZEN_THREADS=threads) == ["True", "512.0"]


@pytest.mark.parametrize(("start", "threads"), [("pass", 2), ("mx.async_eval(result)", 1)])
def test_ctrl_c_stops_a_matmul(start, threads):
    assert interrupted("matmul", start, threads)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("start", "threads"), [("pass", 1), ("mx.async_eval(result)", 2)])
def test_ctrl_c_stops_each_long_kernel(kernel, start, threads):
    assert interrupted(kernel, start, threads)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["x @ x", "mx.sinh(mx.arcsinh(x.astype(mx.float64))) * side"])
def test_an_interrupted_kernel_gives_the_right_result_the_next_time(step):
    """The second one writes over its input, and so has to finish."""
    program = f"""
        for side in (4096, 8192):
            x = mx.ones((side, side), mx.float32 if "@" in {step!r} else mx.float64)
            mx.eval(x)
            x = {step}
            try:
                press_ctrl_c()
                mx.eval(x)
                time.sleep(60)
            except KeyboardInterrupt:
                print(mx.abs(x - side).max().item() < 1e-6)
    """
    assert run(program, BRAZEN_THREADS=2) == ["True", "True"]


def test_a_handler_of_the_programs_own_runs_after_the_kernel_and_may_evaluate():
    program = """
        x = mx.ones((2560, 2560))
        mx.eval(x)
        product, seen = x @ x, []
        signal.signal(signal.SIGINT, lambda *_: seen.append(product.min().item()))
        press_ctrl_c(0.01)
        mx.eval(product)
        while not seen:
            time.sleep(0.01)
        print(*seen)
    """
    assert run(program, BRAZEN_THREADS=1) == ["2560.0"]


@pytest.mark.parametrize(
    "start",
    ["mx.async_eval(slow)", "threading.Thread(target=mx.eval, args=[slow], daemon=True).start()"],
    ids=["async", "thread"],
)
def test_eval_fork_and_exit_do_not_wait_for_an_endless_graph(start):
    program = f"""
        early = mx.ones(MIB).sum()
        slow = [early, endless_chain()]
        {start}
        while mx.get_active_memory() < 32 * MIB:
            time.sleep(0.01)
        print(mx.arange(5).sum().item(), flush=True)
        if (child := os.fork()) == 0:
            later = early + mx.ones(MIB).sum()
            mx.async_eval(later)
            sys.exit(later.item() != 2 * MIB)
        print(os.waitpid(child, 0)[1])
    """
    assert run(program, BRAZEN_THREADS=1, PYTHONWARNINGS="ignore") == ["10", "0"]
