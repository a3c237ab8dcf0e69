from pathlib import Path

import numpy as np

from examples import Example

# Ten VP9 frames of 16x24 pixels.
_CLIP = np.fromfile(Path(__file__).parents[1] / "data" / "clip.webm", np.uint8)

EXAMPLES = {
    "decoders.Video": Example(
        [[_CLIP] * 3],
        {"start_frame": 5, "sequence_length": 4, "stride": 2, "fill_value": [1, 2, 3]},
        kernel="video_colour",
        tolerance=1,
        refuses_empty=True,
    ),
}
