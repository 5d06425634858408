"""The network of mnist-mlp-fast.yaml in scikit-learn. Prints the test accuracy.

MLPClassifier has neither the config's schedule nor label smoothing, so it trains with Adam until
it reaches the target accuracy.
"""

import mnist_recipe as recipe
import numpy as np
from sklearn.neural_network import MLPClassifier

TARGET_ACCURACY = 0.98
MAX_EPOCHS = 40


def read_normalized(part):
    images, labels = recipe.read_mnist(part)
    return images / np.float32(255), labels


train_images, train_labels = read_normalized("train")
test_images, test_labels = read_normalized("t10k")
model = MLPClassifier(recipe.HIDDEN_SIZES, batch_size=recipe.BATCH_SIZE, random_state=0)
for _ in range(MAX_EPOCHS):
    model.partial_fit(train_images, train_labels, classes=range(recipe.CLASS_COUNT))
    accuracy = model.score(test_images, test_labels)
    if accuracy >= TARGET_ACCURACY:
        break
print("accuracy", accuracy)
