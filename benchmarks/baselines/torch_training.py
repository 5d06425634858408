"""Training steps in PyTorch, for classifiers and Siamese networks."""

import torch

from benchmarks.baselines.shared_math import compute_contrastive_loss
from benchmarks.baselines.torch_network import compile_module, convert_images, convert_network
from benchmarks.speed.workloads import LEARNING_RATE


def create_trainer(workload, *, use_compiler=False):
    """Return a function that runs a given number of steps of `workload`, with fused Adam."""
    network = workload.build_network()
    x, y = workload.generate_data()
    images = convert_images(x, flatten=network.layers[0].name == "dense")
    labels = torch.tensor(y)
    module = convert_network(network)
    optimizer = torch.optim.Adam(module.parameters(), lr=LEARNING_RATE, fused=True)
    if use_compiler:
        module = compile_module(module)

    def run_steps(step_count):
        for indices in torch.randint(len(x), (step_count, workload.batch_size)):
            optimizer.zero_grad()
            outputs = module(images[indices]).flatten(1)
            if workload.is_siamese:
                loss = compute_contrastive_loss(torch, outputs, labels[indices])
            else:
                loss = torch.nn.functional.cross_entropy(outputs, labels[indices])
            loss.backward()
            optimizer.step()

    return run_steps
