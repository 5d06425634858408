"""The equivalent of mnist-mlp-fast.yaml in PyTorch. Prints the test accuracy."""

import itertools

import mnist_recipe as recipe
import torch
from torch import nn

images, labels = map(torch.from_numpy, recipe.read_mnist("train"))

sizes = (recipe.INPUT_SIZE, *recipe.HIDDEN_SIZES)
layers = []
for fan_in, fan_out in itertools.pairwise(sizes):
    layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
model = nn.Sequential(*layers, nn.Linear(sizes[-1], recipe.CLASS_COUNT))
optimizer = torch.optim.SGD(
    model.parameters(), lr=recipe.LEARNING_RATE, momentum=recipe.MOMENTUM, nesterov=True, fused=True
)

batch_indices = []
for _ in range(recipe.EPOCH_COUNT):
    batch_indices += torch.randperm(len(images)).split(recipe.BATCH_SIZE)
learning_rates = recipe.compute_learning_rates(len(batch_indices)).tolist()
for indices, learning_rate in zip(batch_indices, learning_rates, strict=True):
    optimizer.param_groups[0]["lr"] = learning_rate
    optimizer.zero_grad()
    logits = model(images[indices] / 255)
    loss = nn.functional.cross_entropy(
        logits, labels[indices], label_smoothing=recipe.LABEL_SMOOTHING
    )
    loss.backward()
    optimizer.step()

images, labels = map(torch.from_numpy, recipe.read_mnist("t10k"))
with torch.no_grad():
    predictions = model(images / 255).argmax(1)
print("accuracy", (predictions == labels).float().mean().item())
