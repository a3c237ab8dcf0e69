from support.motion import panning

from examples import Example

EXAMPLES = {
    "OpticalFlow": Example(
        [[panning(3, 13, 18), panning(2, 16, 11, seed=1), panning(2, 9, 20, seed=2)]],
        {"preset": 1.0, "output_grid": 2, "enable_temporal_hints": True},
        layout="FHWC",
        kernel="optical_flow",
        refuses_empty=True,
    ),
}
