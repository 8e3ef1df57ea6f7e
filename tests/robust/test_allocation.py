"""Memory that cannot be had is an error, after which everything still works."""

import pytest

from robust.programs import run

LIMITED = """
        def leave_room(room):
            limit = status("VmSize") + room
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

        def refusal(work):
            try:
                mx.eval(work())
            except (RuntimeError, MemoryError, OverflowError, ValueError) as error:
                return f"{type(error).__name__}: {error}"
"""


def test_arrays_that_fit_alone_but_not_together():
    program = f"""{LIMITED}
        held = mx.ones(4 * MIB, mx.uint8)
        mx.eval(held)
        capacity = int(refusal(lambda: mx.zeros(1 << 50)).partition("may use ")[2].split()[0])
        leave_room(256 * MIB)  # If it were granted, it would exhaust the machine.
        message = refusal(lambda: mx.zeros(capacity - MIB, mx.uint8))
        expected = f"{{4 * MIB}} are in arrays, and this process may use {{capacity}}"
        assert expected in message, message
        print(held.min().item())
    """
    assert run(program) == ["1"]


@pytest.mark.parametrize("start", ["mx.eval", "mx.async_eval"])
def test_all_of_a_small_address_space_can_be_used_and_used_again(start):
    program = f"""{LIMITED}
        mx.eval(mx.array([1, 2]) + 1)
        leave_room(64 * MIB)
        held = []
        grow = lambda: held.append(mx.ones(MIB)) or {start}(held) or held
        while (message := refusal(grow)) is None:
            pass
        assert "address space is limited" in message, message
        assert len(held) >= 8, len(held)
        last = held[-1]
        del held
        print(last.sum().item() == MIB, mx.ones(6 * MIB).sum().item() == 6 * MIB)
    """
    # Each thread that allocates would otherwise reserve 64 MiB.
    assert run(program, BRAZEN_THREADS=2, MALLOC_ARENA_MAX=1) == ["True", "True"]


def test_work_goes_on_when_no_thread_can_start():
    program = f"""{LIMITED}
        mx.eval(mx.zeros(MIB, mx.uint8)[::2][:100] + mx.array(list(range(100))))
        before = status("Threads")
        leave_room(2 * MIB)
        total = mx.ones(1 << 17).sum()
        mx.async_eval(total)
        print(total.item() == 1 << 17, status("Threads") == before)
    """
    assert run(program, BRAZEN_THREADS=4) == ["True", "True"]


def test_arrays_are_freed_and_computed_after_the_heap_has_run_out():
    program = f"""{LIMITED}
        arrays = [mx.full(1 << 14, i) for i in range(600)]
        mx.eval(arrays)
        doubled = arrays[1] * 2
        leave_room(8 * MIB)
        chain, ballast, size = doubled, None, 1 << 16
        try:
            while True:
                chain = -chain
        except MemoryError:
            pass
        while size > 500:
            try:
                ballast = ballast, bytes(size)
            except MemoryError:
                size //= 2
        index = 0
        while index < 250:
            arrays[index] = None
            index += 2
        del chain, ballast
        print(doubled.max().item(), arrays[599].min().item())
    """
    assert run(program, BRAZEN_THREADS=1) == ["2", "599"]


# `v`, `m` and `t` are views of one number, with 2^40, 2^40 and 2^59 elements.
TOO_LARGE = """
    v + 1; t + 1; t.astype(mx.complex64); mx.contiguous(t); m.T[:, ::2] * 2
    mx.concatenate([t] * 64); mx.stack([t] * 64); mx.tile(t, (64, 1, 1)); mx.repeat(t, 1 << 40)
    mx.pad(v, 1 << 62); mx.pad(m, 1 << 20, mode="edge"); mx.roll(m, 1, 0)
    mx.outer(v, v); mx.kron(m, m); mx.where(m > 0, m, 0); mx.hadamard_transform(m)
    m @ m; mx.einsum("ij,kl", m, m); mx.addmm(m, m, m); mx.tensordot(m, m, 0)
    mx.eye(1 << 40); mx.tri(1 << 20); mx.diag(v); mx.arange(1 << 59); mx.linspace(0, 1, 1 << 59)
    mx.cumsum(m, 0); mx.softmax(m, -1); mx.sort(m); mx.argsort(v); mx.topk(m, 2); t.sum(0)
    m[mx.zeros(1 << 20, mx.int32)]; m.at[0].add(1); mx.take(m, t.astype(mx.int32))
    mx.fft.fft(m); mx.fft.fft(m[0, :8], n=1 << 59); mx.fft.irfft(m[0, :8], n=1 << 59)
    mx.linalg.inv(m); mx.linalg.svd(m); mx.linalg.qr(m); mx.linalg.eigh(m)
    mx.random.normal((1 << 59,)); mx.random.permutation(1 << 31)
    mx.random.split(mx.random.key(0), 1 << 58)
    mx.quantize(m); mx.fast.rms_norm(m, None, 1e-5); mx.fast.layer_norm(m, None, None, 1e-5)
    mx.fast.scaled_dot_product_attention(m[None, None], m[None, None], m[None, None], scale=1)
    mx.conv1d(m[None], m[:, None]); mx.conv1d(m[None, :4, :4], m[None, :2, :4], padding=1 << 57)
    mx.conv_transpose1d(m[None, :4, :4], m[None, :2, :4], stride=1 << 55)
    mx.split(v, 1 << 40); mx.unstack(v); v.tolist(); mx.grad(lambda x: x[0])(v); mx.vmap(mx.sin)(m)
    mx.save(io.BytesIO(), v); mx.savez(io.BytesIO(), t); pickle.dumps(t)
    mx.save_safetensors(io.BytesIO(), dict(a=t)); mx.save_gguf(io.BytesIO(), dict(a=t))
"""


def test_every_kind_of_op_refuses_a_result_that_is_too_large():
    expressions = [item for line in TOO_LARGE.strip().splitlines() for item in line.split(";")]
    program = f"""{LIMITED}
        import io, pickle
        one = mx.array(1.0)
        v, m = mx.broadcast_to(one, (1 << 40,)), mx.broadcast_to(one, (1 << 20, 1 << 20))
        t = mx.broadcast_to(one, (1 << 19, 1 << 20, 1 << 20))
        leave_room(1024 * MIB)
        for expression in {expressions}:
            if refusal(lambda: eval(expression)) is None:
                print(expression)
        print((one + 1).item(), status("VmHWM") < 256 * MIB)
    """
    assert run(program, BRAZEN_THREADS=2) == ["2.0", "True"]
