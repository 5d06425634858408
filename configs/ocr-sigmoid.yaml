# The network of Andrew Ng's course: 20×20 digits, 400-25-10 units, 50 full-batch iterations.
task: classify
data:
  train: mnist-5k
  shape: [20, 20]
model:
  layers: [{dense: 25}, sigmoid]
  init: {uniform: 0.12}
loss: {name: sigmoid, l2: 1}
optimizer: lbfgs
train: {steps: 50}
