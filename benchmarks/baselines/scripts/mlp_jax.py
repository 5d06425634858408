"""The equivalent of mnist-mlp-fast.yaml in JAX. Prints the test accuracy."""

import itertools

import jax
import jax.numpy as jnp
import mnist_recipe as recipe
import numpy as np


def create_parameters(rng):
    sizes = (recipe.INPUT_SIZE, *recipe.HIDDEN_SIZES, recipe.CLASS_COUNT)
    parameters = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        weight = rng.uniform(-1, 1, (fan_in, fan_out)) * (6 / fan_in) ** 0.5
        parameters.append((weight.astype(np.float32), np.zeros(fan_out, np.float32)))
    return parameters


def compute_logits(parameters, images):
    x = images / 255
    for weight, bias in parameters[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    weight, bias = parameters[-1]
    return x @ weight + bias


def compute_loss(parameters, images, labels):
    one_hot = jax.nn.one_hot(labels, recipe.CLASS_COUNT)
    targets = one_hot * (1 - recipe.LABEL_SMOOTHING) + recipe.LABEL_SMOOTHING / recipe.CLASS_COUNT
    log_probabilities = jax.nn.log_softmax(compute_logits(parameters, images))
    return -(targets * log_probabilities).sum(1).mean()


@jax.jit
def train_network(parameters, images, labels, batch_indices, learning_rates):
    """Run all steps of SGD with Nesterov momentum in one scan."""

    def run_step(state, step_inputs):
        parameters, velocities = state
        indices, learning_rate = step_inputs

        def update_velocity(velocity, gradient):
            return recipe.MOMENTUM * velocity + gradient

        def update_parameter(parameter, velocity, gradient):
            return parameter - learning_rate * (gradient + recipe.MOMENTUM * velocity)

        gradients = jax.grad(compute_loss)(parameters, images[indices], labels[indices])
        velocities = jax.tree.map(update_velocity, velocities, gradients)
        parameters = jax.tree.map(update_parameter, parameters, velocities, gradients)
        return (parameters, velocities), None

    initial_state = (parameters, jax.tree.map(jnp.zeros_like, parameters))
    (parameters, _), _ = jax.lax.scan(run_step, initial_state, (batch_indices, learning_rates))
    return parameters


rng = np.random.default_rng(0)
parameters = create_parameters(rng)
images, labels = recipe.read_mnist("train")
order = np.concatenate([rng.permutation(len(images)) for _ in range(recipe.EPOCH_COUNT)])
step_count = len(order) // recipe.BATCH_SIZE
batch_indices = order[: step_count * recipe.BATCH_SIZE].reshape(step_count, recipe.BATCH_SIZE)
learning_rates = recipe.compute_learning_rates(step_count).astype(np.float32)
parameters = train_network(parameters, images, labels, batch_indices, learning_rates)

images, labels = recipe.read_mnist("t10k")
logits = np.asarray(jax.jit(compute_logits)(parameters, images))
print("accuracy", (logits.argmax(1) == labels).mean())
