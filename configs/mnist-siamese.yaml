# A Siamese network, tuned for embedding quality on MNIST.
task: siamese
data:
  train: mnist
  validation: 0.05
augment: {rotate: 12, scale: 0.12, shear: 0.12, shift: 0.05, elastic: 0.015}
model:
  layers:
    - conv: {filters: 32, kernel: 5}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 64, kernel: 3, padding: same}
    - batch_norm
    - relu
    - conv: {filters: 64, kernel: 5}
    - max_pool: 2
    - batch_norm
    - relu
    - dense: 256
    - batch_norm
    - relu
    - dense: 32
    - l2_normalize
loss: {name: triplet, margin: 0.4}
optimizer: {name: adam, lr: 3e-3, weight_decay: 0.2}
schedule: {name: cosine, warmup: 0.1}
train: {epochs: 26, batch_size: 128}
