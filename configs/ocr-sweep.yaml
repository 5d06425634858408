# A grid search over the L2 penalty and the hidden layer size of ocr-sigmoid.yaml.
# To run it: nntrain sweep configs/ocr-sweep.yaml
task: classify
data:
  train: mnist-5k
  validation: 0.2
  shape: [20, 20]
model:
  layers: [{dense: 25}, sigmoid]
  init: {uniform: 0.12}
loss: {name: sigmoid, l2: 1}
optimizer: lbfgs
train: {steps: 150}
sweep:
  space:
    loss.l2: [0, 0.1, 0.3, 1, 3, 10]
    model.layers.0.dense: [25, 50, 100, 200]
