import numpy as np
from support import FIXTURES

from examples import Example

# Ten VP9 frames of 16x24 pixels.
_CLIP = np.fromfile(FIXTURES / "clip.webm", np.uint8)

EXAMPLES = {
    "decoders.Video": Example(
        [[_CLIP] * 3],
        {"start_frame": 5, "sequence_length": 4, "stride": 2, "fill_value": [1, 2, 3]},
        kernel="video_colour",
        tolerance=1,
        refuses_empty=True,
    ),
}
