# Quick start for verification: learns embeddings of the built-in digits in a few seconds.
task: siamese
data:
  train: mnist-5k
model:
  layers:
    - conv: {filters: 16, kernel: 5}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 32, kernel: 5}
    - max_pool: 2
    - batch_norm
    - relu
    - dense: 128
    - relu
    - dense: 16
    - l2_normalize
loss: contrastive
optimizer: {name: adam, lr: 5e-3, weight_decay: 0.02}
train: {epochs: 20, batch_size: 128}
