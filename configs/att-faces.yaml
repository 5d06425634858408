# Face verification. Subjects 36 to 40 are the test split, and are not used in training.
task: siamese
data:
  train:
    path: att-faces
    classes: [s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, s15, s16, s17, s18, s19,
              s20, s21, s22, s23, s24, s25, s26, s27, s28, s29, s30, s31, s32, s33, s34, s35]
  test: {path: att-faces, classes: [s36, s37, s38, s39, s40]}
  shape: [56, 46]
augment:
  {rotate: 12, scale: 0.15, shear: 0.1, shift: 0.1, elastic: 0.015, brightness: 0.1, flip: true}
model:
  layers:
    - conv: {filters: 16, kernel: 5, padding: same}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 32, kernel: 3, padding: same}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 64, kernel: 3, padding: same}
    - max_pool: 2
    - batch_norm
    - relu
    - conv: {filters: 128, kernel: 3, padding: same}
    - max_pool: 2
    - batch_norm
    - l2_normalize
loss: {name: triplet, margin: 0.05}
train: {steps: 600, batch_size: 64}
