# The network of mnist-siamese-lenet.yaml, tuned to reach its accuracy in the shortest time.
# It trains on every pair in a batch, with a one-cycle learning rate schedule.
task: siamese
data:
  train: mnist
  validation: 0.03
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
loss: {name: contrastive, margin: 1.0, eps: 1e-4}
pairs: batch
optimizer: {name: adam, lr: 4e-3}
schedule: {name: cosine, warmup: 0.15}
train: {steps: 1000, batch_size: 128}
