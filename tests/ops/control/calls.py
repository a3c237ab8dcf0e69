import operator

import torch

from examples import IMAGES, Example

EXAMPLES = {
    "DLTensorPythonFunction": Example([IMAGES], {"function": list}),
    "PythonFunction": Example([IMAGES, IMAGES], {"function": operator.add}, emptied=(0, 1)),
    "TorchModule": Example([IMAGES], {"module": torch.nn.Flatten(1, 2)}),
    "TorchPythonFunction": Example([IMAGES], {"function": torch.fliplr}),
}
