# A dense network, tuned for the shortest time to 98% accuracy on MNIST.
task: classify
data:
  train: mnist
  validation: 0
augment: false
model:
  layers: [{dense: 128}, relu, {dense: 128}, relu]
loss: {name: softmax, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.3, momentum: 0.9, nesterov: true}
schedule: {name: linear, warmup: 0.1}
train: {epochs: 4, batch_size: 128}
