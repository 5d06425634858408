# A dense network, tuned for accuracy on MNIST. Augmentation teaches it the invariances that
# convolutions would provide.
task: classify
data:
  train: mnist
  validation: 0  # The hyperparameters were tuned with validation: 0.1.
augment: {rotate: 12, scale: 0.12, shear: 0.12, shift: 0.04, elastic: 0.02}
model:
  layers:
    - dense: 768
    - batch_norm
    - relu
    - dense: 384
    - batch_norm
    - relu
    - dense: 256
    - batch_norm
    - relu
loss: {name: softmax, label_smoothing: 0.1}
optimizer: {name: adam, lr: 3e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup: 0.05}
train: {epochs: 150, batch_size: 256}
