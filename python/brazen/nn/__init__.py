"""Neural networks: Module, layers, activations, losses and initialisers."""

from brazen.nn import init as init
from brazen.nn import losses as losses
from brazen.nn.layers import *  # noqa: F403
from brazen.nn.utils import average_gradients as average_gradients
from brazen.nn.utils import value_and_grad as value_and_grad
