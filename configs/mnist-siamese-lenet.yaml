# An exact reproduction of NNabla's Siamese example: a LeNet that embeds MNIST in two dimensions.
task: siamese
data:
  train: mnist
  validation: 0
  scale: unit
augment: false
model:
  layers:
    - conv: {filters: 20, kernel: 5}
    - elu
    - avg_pool: 2
    - conv: {filters: 50, kernel: 5}
    - elu
    - avg_pool: 2
    - dense: 500
    - elu
    - dense: 10
    - elu
    - dense: 2
  init: glorot
loss: {name: contrastive, margin: 1.0, eps: 1e-4}
pairs: random
optimizer: {name: adam, lr: 1e-3}
schedule: constant
train: {steps: 5000, batch_size: 256}
