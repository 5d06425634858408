"""Training steps in JAX, for classifiers and Siamese networks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.baselines.shared_math import compute_contrastive_loss, get_execution_order
from benchmarks.speed.workloads import LEARNING_RATE
from nntrain.nn.initializers import create_initial_weights

BATCH_NORM_EPSILON = 1e-5


def create_trainer(workload):
    """Return a function that runs a given number of JIT-compiled steps of `workload`.

    A dense network runs all steps in one scan. For convolutions, a scan is slower than a loop.
    """
    network = workload.build_network()
    x, y = workload.generate_data()
    dataset = (jnp.array(x / np.float32(255)), jnp.array(y))
    optimizer = optax.adam(LEARNING_RATE)

    def compute_loss(parameters, images, labels):
        outputs = _apply_network(network, parameters, images)
        if workload.is_siamese:
            return compute_contrastive_loss(jnp, outputs.reshape(len(outputs), -1), labels)
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean()

    def run_step(state, indices, dataset):
        parameters, optimizer_state = state
        images, labels = dataset
        gradients = jax.grad(compute_loss)(parameters, images[indices], labels[indices])
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return optax.apply_updates(parameters, updates), optimizer_state

    def scan_steps(state, batch_indices, dataset):
        def run_scan_step(state, indices):
            return run_step(state, indices, dataset), None

        final_state, _ = jax.lax.scan(run_scan_step, state, batch_indices)
        return final_state

    uses_scan = network.layers[0].name == "dense"
    update_state = jax.jit(scan_steps if uses_scan else run_step, donate_argnums=0)
    initial_parameters = _create_parameters(network)
    state = (initial_parameters, optimizer.init(initial_parameters))

    def run_steps(step_count):
        nonlocal state
        rng = np.random.default_rng()
        batch_indices = rng.integers(len(x), size=(step_count, workload.batch_size))
        if uses_scan:
            state = update_state(state, batch_indices, dataset)
        else:
            for indices in batch_indices:
                state = update_state(state, indices, dataset)
        jax.block_until_ready(state)

    return run_steps


def _create_parameters(network):
    """Return nntrain's initial weights in JAX's layout, as `[weight, bias]` by layer path."""
    weights = create_initial_weights(network, "auto", 0, np.float32)
    parameters = {}
    for parameter in network.parameters:
        if parameter.spec.role == "statistic":
            continue
        value = parameter.get_view(weights)
        if parameter.node.layer.name == "conv" and value.ndim == 4:
            value = value.transpose(2, 3, 1, 0)
        elif value.ndim > 1:
            value = value.reshape(len(value), -1).T
        parameters.setdefault(parameter.node.path, []).append(jnp.array(value))
    return parameters


def _apply_network(network, parameters, x):
    for index in get_execution_order(network.layers):
        node = network.stack[index]
        x = _apply_layer(node, parameters.get(node.path), x)
    return x


def _apply_layer(node, tensors, x):
    layer = node.layer
    match layer.name:
        case "conv":
            weight, bias = tensors
            return _apply_convolution(node, weight, x) + bias
        case "dense":
            weight, bias = tensors
            return x.reshape(len(x), -1) @ weight + bias
        case "batch_norm":
            scale, bias = tensors
            axes = tuple(range(x.ndim - 1))
            inverse_std = jax.lax.rsqrt(x.var(axes) + BATCH_NORM_EPSILON)
            return (x - x.mean(axes)) * inverse_std * scale + bias
        case "max_pool":
            return _split_windows(x, layer.size).max((2, 4))
        case "avg_pool":
            return _split_windows(x, layer.size).mean((2, 4))
        case "l2_normalize":
            axes = tuple(range(1, x.ndim))
            return x * jax.lax.rsqrt((x**2).sum(axes, keepdims=True))
        case activation_name:
            return getattr(jax.nn, activation_name)(x)


def _apply_convolution(node, weight, x):
    windows = node.layer.get_windows(node.input_shape)
    return jax.lax.conv_general_dilated(
        x,
        weight,
        window_strides=[window.stride for window in windows],
        padding=[(window.padding_before, window.padding_after) for window in windows],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def _split_windows(x, size):
    """Reshape images to `[batch, rows, size, columns, size, channels]`, dropping any remainder."""
    row_count = x.shape[1] // size
    column_count = x.shape[2] // size
    cropped = x[:, : row_count * size, : column_count * size]
    return cropped.reshape(len(x), row_count, size, column_count, size, -1)
