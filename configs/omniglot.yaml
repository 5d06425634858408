# One-shot classification of characters from alphabets that are not in the training data.
# To evaluate: nntrain eval --checkpoint RUN --data omniglot:run01-test --gallery omniglot:run01-gallery
task: siamese
data:
  train: omniglot:small1
  validation: 0  # The hyperparameters were tuned with one alphabet held out.
  test: 0
  shape: [32, 32]
  turned_classes: true
augment: {rotate: 15, scale: 0.2, shear: 0.2, shift: 0.08, elastic: 0.025}
model:
  layers:
    - conv: {filters: 32, kernel: 3, padding: same}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 64, kernel: 3, padding: same}
    - batch_norm
    - relu
    - conv: {filters: 64, kernel: 3, padding: same}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 128, kernel: 3, padding: same}
    - batch_norm
    - relu
    - conv: {filters: 128, kernel: 3, padding: same}
    - batch_norm
    - relu
    - adaptive_pool: 2  # A dense layer would overfit the training classes.
    - batch_norm
    - l2_normalize
embedding: {whiten: true}
loss: {name: cosface, scale: 16}
optimizer: {name: adam, lr: 3e-3, weight_decay: 0.1}
train: {steps: 3000, batch_size: 128}
