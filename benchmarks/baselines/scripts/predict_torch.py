"""Print the class of one grayscale image.

Usage: predict_torch.py TRACE IMAGE
"""

import sys

import numpy as np
import torch
from PIL import Image

model = torch.jit.load(sys.argv[1])
image = torch.tensor(np.array(Image.open(sys.argv[2])))
with torch.inference_mode():
    logits = model(image[None, None] / 255)
print(logits.argmax().item())
