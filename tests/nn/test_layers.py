"""Every layer against the wheel: repr, seeded initial weights, output and gradients."""

import pytest

from nn.expressions import assert_agrees, assert_both_refuse

CAUSAL = "nn.MultiHeadAttention.create_additive_causal_mask(3)"

LAYERS = [
    "nn.Identity(1, a=2), r(2)",
    "nn.Linear(3, 4), r(2, 5, 3)",
    "nn.Linear(3, 4, bias=False), r(3)",
    "nn.Bilinear(3, 4, 5), r(2, 6, 3), r(2, 6, 4)",
    "nn.Bilinear(3, 4, 5, bias=False), r(3), r(4)",
    "nn.Embedding(5, 4), mx.array([[0, 4], [4, 2]])",
    "nn.Sequential(nn.Linear(3, 4), nn.relu, nn.Linear(4, 2)), r(2, 3)",
    "nn.PReLU(3, 0.1), r(4, 3)",
    "nn.LayerNorm(6), r(2, 6)",
    "nn.LayerNorm(6, 0.1, bias=False), r(2, 6)",
    "nn.LayerNorm(6, affine=False), r(2, 6)",
    "nn.RMSNorm(6, 0.1), r(2, 3, 6)",
    "nn.InstanceNorm(3), r(2, 5, 3)",
    "nn.InstanceNorm(3, affine=True), r(2, 4, 5, 3)",
    "nn.GroupNorm(2, 6), r(2, 5, 6)",
    "nn.GroupNorm(2, 6, pytorch_compatible=True), r(2, 3, 2, 6)",
    "nn.GroupNorm(3, 6, 0.1, affine=False), r(2, 6)",
    "nn.BatchNorm(3), r(4, 5, 3)",
    "nn.BatchNorm(3).eval(), r(4, 3)",
    "nn.BatchNorm(3, affine=False, track_running_stats=False).eval(), r(4, 2, 2, 3)",
    "nn.Dropout(0.3), r(4, 5)",
    "nn.Dropout(0.3).eval(), r(4, 5)",
    "nn.Dropout2d(), r(2, 3, 3, 5)",
    "nn.Dropout2d(), r(3, 3, 5)",
    "nn.Dropout3d(), r(2, 2, 3, 3, 5)",
    "nn.Conv1d(4, 6, 3), r(2, 7, 4)",
    "nn.Conv1d(4, 6, 3, 2, 1, 2, 2, False), r(2, 9, 4)",
    "nn.Conv2d(2, 3, 3), r(2, 5, 6, 2)",
    "nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), 2, groups=2), r(1, 7, 6, 4)",
    "nn.Conv3d(2, 3, (1, 2, 3), 2, 1), r(1, 4, 4, 5, 2)",
    "nn.ConvTranspose1d(2, 3, 3, 2, 1, 1, 1), r(2, 5, 2)",
    "nn.ConvTranspose2d(2, 3, (3, 2), 2, (1, 0), output_padding=1), r(1, 4, 3, 2)",
    "nn.ConvTranspose3d(2, 3, 2, bias=False), r(1, 2, 3, 2, 2)",
    "nn.MaxPool1d(2), r(2, 7, 3)",
    "nn.MaxPool1d(3, 2, 1), r(2, 7, 3)",
    "nn.AvgPool1d(3, 1, 1), r(2, 7, 3)",
    "nn.MaxPool2d((2, 3), (1, 2), (1, 0)), r(2, 3, 5, 6).transpose(0, 2, 3, 1)",
    "nn.AvgPool2d(2), r(2, 5, 6, 3)",
    "nn.MaxPool3d(2), r(1, 4, 5, 4, 2)",
    "nn.AvgPool3d(2, 3, 1), r(1, 4, 5, 4, 2)",
    "nn.GRU(3, 4), r(2, 5, 3)",
    "nn.GRU(3, 4), r(2, 5, 3), r(2, 4)",
    "nn.GRU(3, 4, bias=False), r(5, 3), r(4)",
    "nn.LSTM(3, 4), r(2, 5, 3)",
    "nn.LSTM(3, 4, bias=False), r(5, 3), r(4), r(4)",
    "nn.RoPE(8), r(2, 3, 8), 5",
    "nn.RoPE(4, True, 100, 0.5), r(2, 2, 3, 8)",
    "nn.RoPE(8, freqs=mx.arange(1.0, 5.0)), r(2, 3, 8)",
    *[f"nn.RoPE(8, partial_rotary_factor={f}), r(2, 3, 8)" for f in (0.1, 0.125, 0.4, 0.625, 1)],
    "nn.SinusoidalPositionalEncoding(8), r(2, 3)",
    "nn.SinusoidalPositionalEncoding(2), r(3)",
    "nn.SinusoidalPositionalEncoding(6, 0.01, 2, 1.5, True, True), r(3)",
    "nn.ALiBi(), r(2, 8, 3, 3)",
    "nn.ALiBi(), r(1, 11, 2, 5), 3, r(2, 5)",
    f"nn.MultiHeadAttention(8, 2), r(2, 3, 8), r(2, 3, 8), r(2, 3, 8), {CAUSAL}",
    "nn.MultiHeadAttention(8, 2, 3, 5, None, 4, 7, True), r(2, 3, 3), r(2, 4, 5), r(2, 4, 5)",
    "nn.TransformerEncoderLayer(8, 2, 6, 0.2, nn.gelu), r(2, 3, 8), 'causal'",
    "nn.TransformerEncoderLayer(8, 2, dropout=0.2, norm_first=False), r(2, 3, 8), None",
    "nn.TransformerDecoderLayer(8, 2, dropout=0.2), r(2, 3, 8), r(2, 4, 8), None, r(3, 4)",
    "nn.TransformerDecoderLayer(8, 2, 6, 0.2, nn.relu, False), r(2, 3, 8), r(2, 4, 8), None, None",
    f"nn.TransformerEncoder(2, 8, 2, checkpoint=True), r(2, 3, 8), {CAUSAL}",
    f"nn.Transformer(8, 2, 1, 2), r(2, 4, 8), r(2, 3, 8), None, {CAUSAL}, None",
    *[f"nn.Upsample({scale}), r(2, 5, 7, 3)" for scale in (2, (1, 3), 1.5, 0.6, (2, 0.5), 1.1)],
    *[
        f"nn.Upsample({scale}, '{mode}', {options}), r(2, 5, 7, 3)"
        for scale in (2, (1.3, 0.6), 0.3)
        for mode in ("linear", "cubic")
        for options in ("False", "True", "antialias=True")
    ],
    "nn.Upsample(2, 'linear'), r(1, 2, 3, 2, 2)",
    "nn.QuantizedLinear(64, 4), r(2, 64)",
    "nn.QuantizedLinear(64, 4, False, mode='mxfp4'), r(2, 64)",
    "nn.Linear(64, 4).to_quantized(32, 3), r(2, 64)",
    "distributed.AllToShardedLinear(3, 4), r(2, 3)",
    "distributed.ShardedToAllLinear(3, 4), r(2, 3)",
    "distributed.QuantizedAllToShardedLinear(64, 4), r(2, 64)",
    "distributed.QuantizedShardedToAllLinear(64, 4), r(2, 64)",
    "distributed.FullyShardedModule(nn.Linear(3, 4)), r(2, 3)",
]

PROGRAMS = [
    "l = nn.RNN(3, 4); l.parameters(), l(r(2, 5, 3)), l(r(5, 3), r(4))",
    "l = nn.RNN(3, 4, False, nn.relu); l.parameters(), l(r(2, 5, 3))",
    "l = nn.BatchNorm(3); l(r(4, 3)); l(r(2, 5, 3)); describe(l), l.eval()(r(2, 3))",
    "l = nn.BatchNorm(3); l.unfreeze(); describe(l)",
    "l = nn.BatchNorm(3); l.set_dtype(mx.float16); l(r(9, 3, dtype=mx.float16))",
    "nn.InstanceNorm(3)(r(2, 5, 3, dtype=mx.bfloat16))",
    "nn.Dropout()(r(9, dtype=mx.float16))",
    "nn.MaxPool1d(2)(mx.arange(-6, 0).reshape(1, 6, 1))",
    "nn.Embedding(5, 4).as_linear(r(2, 4))",
    "l = nn.QuantizedEmbedding(5, 64); describe(l), l(mx.array([[1, 4]])), l.as_linear(r(2, 64))",
    "l = nn.Embedding(5, 64).to_quantized(mode='mxfp8'); describe(l), l(mx.array([1, 4]))",
    "l = nn.QQLinear(64, 4); describe(l), describe(l.eval()), l(r(2, 64)), describe(l.train())",
    "describe(nn.Linear(64, 4, False).eval().to_quantized(mode='mxfp8', quantize_input=True))",
    "n = module(a=nn.Linear(64, 4), b=[nn.Embedding(3, 64), nn.RMSNorm(2)]); nn.quantize(n, 32); "
    "describe(n), nn.Linear(2, 2).weight",
    "n = module(a=nn.Linear(64, 4), b=nn.Linear(64, 4)); "
    "nn.quantize(n, class_predicate=lambda path, _: path == 'a' and {'bits': 8}); describe(n)",
    *[
        f"describe(distributed.shard_linear(nn.Linear(256, 8){packing}, '{how}', "
        f"segments={segments}, group=Rank(1, 2)))"
        for packing in ("", ".to_quantized(32)")
        for how, boundary in (("all-to-sharded", 2), ("sharded-to-all", 64))
        for segments in (1, 2, [0.25, 0.5], [boundary])
    ],
    *[
        f"n = module(weight=r(2, 4, 8), bias=r(2, 4)); "
        f"distributed.shard_inplace(n, {how}, segments=2, group=Rank(1, 2)); n.parameters()"
        for how in (
            "'all-to-sharded'",
            "'sharded-to-all'",
            "lambda path, w: 1",
            "lambda path, w: (-1, 2) if path == 'weight' else None",
        )
    ],
    "describe(distributed.fully_shard(nn.Linear(3, 4), group=Rank(1, 2)))",
]

MISTAKES = [
    "nn.Conv1d(3, 4, 1, groups=2)",
    "nn.Conv2d(3, 4, 1, groups=2)",
    "nn.Dropout(1)",
    "nn.Dropout2d()(r(2, 2))",
    "nn.Dropout3d()(r(2, 2, 2))",
    "nn.GELU('slow')",
    "nn.LayerNorm(3, eps=0)",
    "nn.RMSNorm(3, eps=0)",
    "nn.BatchNorm(3, eps=0)",
    "nn.InstanceNorm(3, eps=0)",
    "nn.GroupNorm(1, 3, eps=0)",
    "nn.GroupNorm(2, 3)",
    "nn.InstanceNorm(3)(r(2, 3))",
    "nn.BatchNorm(3)(r(3))",
    "nn.BatchNorm(3)(r(1, 3))",
    "nn.MaxPool2d((1, 2, 3))",
    "nn.MaxPool2d(2)(r(4, 4, 1))",
    "nn.MaxPool1d(5, 1)(r(1, 2, 1))",
    "nn.MultiHeadAttention(5, 2)",
    "nn.RNN(2, 2, nonlinearity='tanh')",
    "nn.RoPE(8, freqs=r(3))",
    "nn.RoPE(8, freqs=r(4), partial_rotary_factor=0.5)",
    "nn.RoPE(8, partial_rotary_factor=0)",
    "nn.SinusoidalPositionalEncoding(5)",
    "nn.Upsample(2, 'area')",
    "nn.Upsample(2, antialias=True)",
    "nn.Upsample(2, 'linear', True, True)",
    "nn.Upsample(2)(r(2, 2))",
    "nn.Upsample((2, 2))(r(1, 2, 2))",
    "nn.QuantizedLinear(64, 4, mode='q9')",
    "nn.Linear(64, 4).to_quantized(quantize_input=True)",
    "nn.Linear(64, 4).to_quantized(mode='nvfp4', quantize_input=True)",
    "nn.Embedding(4, 64).to_quantized(mode='nvfp4', quantize_input=True)",
    "nn.quantize(module(a=nn.RMSNorm(2)), class_predicate=lambda *_: True)",
    "nn.quantize(module(a=nn.Linear(64, 2)), class_predicate=lambda *_: 1)",
    "distributed.shard_linear(nn.Linear(4, 4), 'rows')",
    "distributed.AllToShardedLinear(4, 3, group=Rank(0, 2))",
    "distributed.ShardedToAllLinear(3, 4, group=Rank(0, 2))",
    "distributed.FullyShardedModule(module(a=mx.array(1.0)))",
    "distributed.FullyShardedModule(nn.Linear(4, 3), Rank(0, 2))",
]


@pytest.mark.parametrize("layer_and_inputs", LAYERS)
def test_layer(layer_and_inputs):
    assert_agrees(f"exercise({layer_and_inputs})")


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program):
    assert_agrees(program)


@pytest.mark.parametrize("program", MISTAKES)
def test_mistake(program):
    assert_both_refuse(program)
