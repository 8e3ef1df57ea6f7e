"""The layers and activations, one family to a module."""

# Everything here is imported to be exported, as are the modules that it comes from.
# ruff: noqa: F401

from brazen.nn.layers.activations import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    HardShrink,
    Hardswish,
    HardTanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU2,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softmin,
    Softplus,
    Softshrink,
    Softsign,
    Step,
    Tanh,
    celu,
    elu,
    gelu,
    gelu_approx,
    gelu_fast_approx,
    glu,
    hard_shrink,
    hard_tanh,
    hardswish,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    prelu,
    relu,
    relu2,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    step,
    tanh,
)
from brazen.nn.layers.base import Module
from brazen.nn.layers.containers import Sequential
from brazen.nn.layers.convolution import Conv1d, Conv2d, Conv3d
from brazen.nn.layers.convolution_transpose import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from brazen.nn.layers.distributed import (
    AllToShardedLinear,
    FullyShardedModule,
    QuantizedAllToShardedLinear,
    QuantizedShardedToAllLinear,
    ShardedToAllLinear,
    fully_shard,
)
from brazen.nn.layers.dropout import Dropout, Dropout2d, Dropout3d
from brazen.nn.layers.embedding import Embedding
from brazen.nn.layers.linear import Bilinear, Identity, Linear
from brazen.nn.layers.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from brazen.nn.layers.pooling import (
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from brazen.nn.layers.positional_encoding import ALiBi, RoPE, SinusoidalPositionalEncoding
from brazen.nn.layers.quantized import QQLinear, QuantizedEmbedding, QuantizedLinear, quantize
from brazen.nn.layers.recurrent import GRU, LSTM, RNN
from brazen.nn.layers.transformer import (
    MultiHeadAttention,
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from brazen.nn.layers.upsample import Upsample
