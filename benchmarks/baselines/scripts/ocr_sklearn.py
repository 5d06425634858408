"""The equivalent of ocr-sigmoid.yaml in scikit-learn. Prints the test accuracy.

Usage: ocr_sklearn.py MNIST_5K_NPZ
"""

import sys

import numpy as np
from PIL import Image
from sklearn.neural_network import MLPClassifier

IMAGE_SIZE = (20, 20)
TRAIN_ROWS = slice(0, 4000)
TEST_ROWS = slice(4500, 5000)  # The config uses the rows in between for validation.

archive = np.load(sys.argv[1])
images = [
    Image.fromarray(image).resize(IMAGE_SIZE, Image.Resampling.BILINEAR) for image in archive["x"]
]
order = np.random.default_rng(0).permutation(len(images))
features = np.reshape(images, (len(images), -1))[order] / np.float32(255)
labels = archive["y"][order]

model = MLPClassifier((25,), activation="logistic", solver="lbfgs", alpha=1, max_iter=50)
model.fit(features[TRAIN_ROWS], labels[TRAIN_ROWS])
print("accuracy", model.score(features[TEST_ROWS], labels[TEST_ROWS]))
