from examples import IMAGES, Example
from torchdali import types

EXAMPLES = {
    "Cast": Example([IMAGES], {"dtype": types.INT8}),
}
