"""Forward and backward passes through a chain of layers.

A network takes up to BLOCK samples at a time, one to a column, so its working memory is small, fixed and in the
processor's cache whatever the batch size. With features as rows, vectors run across samples: a head with one output
fills them as well as a wide layer does, and PyTorch's (out, in) weights serve both passes as they lie.
"""

from lab.agent.fused.core.activations import activate, chain
from lab.agent.fused.core.compiling import inlined, kernel, shared
from lab.agent.fused.core.products import dot, multiply, transpose
from lab.agent.fused.core.structs import Floats, Matrix, Struct
from lab.agent.fused.core.vectors import LANES, Vector, load, repeat, square_root, store, total

BLOCK = 64
LINEAR, LAYER_NORM, DUELING = -1, -2, -3  # a layer's other kinds are the activations


class Layer(Struct):
    """One link of the chain. Its inputs, and their gradient, are the outputs of the link before."""

    kind: int
    inputs: Matrix  # (features, BLOCK), like the next three
    outputs: Matrix
    input_gradient: Matrix
    output_gradient: Matrix
    weights: Matrix  # (out, in); a layer norm's gains are (features, 1)
    bias: Floats  # empty if there is none
    weight_gradient: Matrix
    bias_gradient: Floats
    epsilon: float  # of a layer norm
    scratch: Matrix  # linear: the inputs as (BLOCK, in); layer norm: each sample's mean and 1 / deviation


class Network(Struct):
    """Fill `inputs`, call `forward`, read `outputs`; then fill `output_gradient` and call `backward`."""

    layers: list[Layer]
    inputs: Matrix
    outputs: Matrix
    input_gradient: Matrix
    output_gradient: Matrix


@shared
def forward(network: Network, count: int) -> None:
    """Compute the outputs of the first `count` samples."""
    columns = _pad(network.inputs, count)
    for layer in network.layers:
        if layer.kind == LINEAR and count == 1:
            _linear_of_one(layer)
        elif layer.kind == LINEAR:
            multiply(layer.outputs, layer.weights, layer.inputs, layer.bias, False, columns)
        elif layer.kind == LAYER_NORM:
            _normalise(layer, columns)
        elif layer.kind == DUELING:
            _duel(layer, columns)
        else:
            for row in range(len(layer.inputs)):
                for i in range(0, columns, LANES):
                    store(layer.outputs, row, i, activate(layer.kind, load(layer.inputs, row, i, LANES)))


@shared
def backward(network: Network, count: int, to_inputs: bool) -> None:
    """Add the last forward pass's share to the parameters' gradients or, if `to_inputs`, set `input_gradient`."""
    columns = _pad(network.output_gradient, count)
    for depth in range(len(network.layers) - 1, -1, -1):
        layer = network.layers[depth]
        if layer.kind == LINEAR:
            if not to_inputs:
                _add_linear_gradients(layer, count, columns)
            if to_inputs or depth > 0:
                multiply(layer.input_gradient, layer.weights.T, layer.output_gradient, layer.bias[:0], False, columns)
        elif layer.kind == LAYER_NORM:
            _back_through_norm(layer, columns, not to_inputs)
        elif layer.kind == DUELING:
            _back_through_duel(layer, columns)
        else:
            for row in range(len(layer.inputs)):
                for i in range(0, columns, LANES):
                    x, y = load(layer.inputs, row, i, LANES), load(layer.outputs, row, i, LANES)
                    gradient = load(layer.output_gradient, row, i, LANES)
                    store(layer.input_gradient, row, i, chain(layer.kind, x, y, gradient))


@inlined
def forward_rows(network: Network, rows: Matrix, start: int) -> int:
    """Pass the block of samples that begins at `rows[start]` through the network, and return how many it holds."""
    count = min(BLOCK, len(rows) - start)
    for i in range(count):
        for feature in range(rows.shape[1]):
            network.inputs[feature, i] = rows[start + i, feature]
    forward(network, count)
    return count


@inlined
def _pad(block: Matrix, count: int) -> int:
    """Add zero samples up to a whole number of vectors, and return that many. Old samples must not reach any sum."""
    columns = (count + LANES - 1) // LANES * LANES
    for i in range(count, columns):
        for row in range(len(block)):
            block[row, i] = 0
    return columns


@kernel
def _linear_of_one(layer: Layer) -> None:
    """A lone sample would leave all lanes but one idle, so run the vectors along its features instead."""
    outputs, inputs = layer.weights.shape
    for feature in range(inputs):
        layer.scratch[0, feature] = layer.inputs[feature, 0]
    for row in range(outputs):
        value = dot(layer.weights, row, layer.scratch, 0, inputs)
        store(layer.outputs, row, 0, repeat(value + layer.bias[row] if len(layer.bias) else value, LANES))


@kernel
def _add_linear_gradients(layer: Layer, count: int, columns: int) -> None:
    outputs, inputs = layer.weights.shape
    gradient = layer.output_gradient
    # A matrix product does the inputs that fill whole vectors, unless too few outputs would repay the transposition.
    whole = inputs - inputs % LANES if outputs > 1 else 0
    transpose(layer.inputs, layer.scratch, whole, columns)
    multiply(layer.weight_gradient, gradient[:, :count], layer.scratch, layer.bias, True, whole)
    for row in range(outputs):
        for feature in range(whole, inputs):
            layer.weight_gradient[row, feature] += dot(gradient, row, layer.inputs, feature, columns)
    for row in range(len(layer.bias)):
        sums = repeat(0, LANES)
        for i in range(0, columns, LANES):
            sums += load(gradient, row, i, LANES)
        layer.bias_gradient[row] += total(sums)


@kernel
def _normalise(layer: Layer, columns: int) -> None:
    features = len(layer.inputs)
    for i in range(0, columns, LANES):
        mean, squares = _sum_of_rows(layer.inputs, features, i) / features, repeat(0, LANES)
        for row in range(features):
            centred = load(layer.inputs, row, i, LANES) - mean
            squares += centred * centred
        scale = 1 / square_root(squares / features + layer.epsilon)
        store(layer.scratch, 0, i, mean)
        store(layer.scratch, 1, i, scale)
        for row in range(features):
            normal = (load(layer.inputs, row, i, LANES) - mean) * scale
            store(layer.outputs, row, i, normal * layer.weights[row, 0] + layer.bias[row])


@kernel
def _back_through_norm(layer: Layer, columns: int, learn: bool) -> None:
    features = len(layer.inputs)
    for i in range(0, columns, LANES):
        mean, scale = load(layer.scratch, 0, i, LANES), load(layer.scratch, 1, i, LANES)
        shift = stretch = repeat(0, LANES)  # the parts of the gradient that normalising undoes
        for row in range(features):
            normal = (load(layer.inputs, row, i, LANES) - mean) * scale
            gradient = load(layer.output_gradient, row, i, LANES)
            if learn:
                layer.weight_gradient[row, 0] += total(gradient * normal)
                layer.bias_gradient[row] += total(gradient)
            shift += gradient * layer.weights[row, 0]
            stretch += gradient * layer.weights[row, 0] * normal
        for row in range(features):
            normal = (load(layer.inputs, row, i, LANES) - mean) * scale
            gradient = load(layer.output_gradient, row, i, LANES) * layer.weights[row, 0]
            store(layer.input_gradient, row, i, (gradient - (shift + normal * stretch) / features) * scale)


@kernel
def _duel(layer: Layer, columns: int) -> None:
    """Q = V + A - mean(A), from the advantages followed by the value."""
    choices = len(layer.outputs)
    for i in range(0, columns, LANES):
        shift = load(layer.inputs, choices, i, LANES) - _sum_of_rows(layer.inputs, choices, i) / choices
        for row in range(choices):
            store(layer.outputs, row, i, load(layer.inputs, row, i, LANES) + shift)


@kernel
def _back_through_duel(layer: Layer, columns: int) -> None:
    choices = len(layer.outputs)
    for i in range(0, columns, LANES):
        sums = _sum_of_rows(layer.output_gradient, choices, i)
        store(layer.input_gradient, choices, i, sums)
        for row in range(choices):
            store(layer.input_gradient, row, i, load(layer.output_gradient, row, i, LANES) - sums / choices)


@inlined
def _sum_of_rows(block: Matrix, rows: int, column: int) -> Vector:
    sums = repeat(0, LANES)
    for row in range(rows):
        sums += load(block, row, column, LANES)
    return sums
