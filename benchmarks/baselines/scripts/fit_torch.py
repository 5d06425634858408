"""Train a traced network briefly on MNIST and run it on the test set, to measure peak memory.

Usage: fit_torch.py TRACE BATCH_SIZE
"""

import sys

import torch
from mnist_recipe import read_mnist

STEP_COUNT = 100


def read_images(part):
    images, _ = read_mnist(part)
    return torch.from_numpy(images).reshape(-1, 1, 28, 28)


model = torch.jit.load(sys.argv[1]).train().to(memory_format=torch.channels_last)
batch_size = int(sys.argv[2])
train_images = read_images("train")
test_images = read_images("t10k")

optimizer = torch.optim.Adam(model.parameters(), fused=True)
for indices in torch.randint(len(train_images), (STEP_COUNT, batch_size)):
    optimizer.zero_grad()
    model(train_images[indices] / 255).square().mean().backward()
    optimizer.step()

model.eval()
with torch.no_grad():
    outputs = torch.cat([model(batch / 255) for batch in test_images.split(batch_size)])
