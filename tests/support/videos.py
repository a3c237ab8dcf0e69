"""Writes small videos with PyAV, and decodes them the plain way."""

import numpy as np

from support.images import picture

H264 = {"x264-params": "keyint=250:min-keyint=250:scenecut=0:bframes=3:b-adapt=0"}


def moving(count, size=(32, 48)):
    height, width = size
    scene = picture(height + count, width + count, seed=count)
    return [np.ascontiguousarray(scene[i : i + height, i : i + width]) for i in range(count)]


def write(path, count, codec="libvpx-vp9", stamps=None, size=(32, 48), pixels="yuv420p", **options):
    """Frame `i` is shown at `stamps[i]` / 25 seconds. `options` go to the encoder."""
    import av

    if codec.startswith("libvpx"):
        options |= {"deadline": "realtime", "cpu-used": "8"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt, context.thread_count = *size, pixels, 1
        for index, image in enumerate(moving(count, size)):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = index if stamps is None else int(stamps[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def lumas(path):
    """The first plane of every frame, from one pass over the file."""
    import av

    with av.open(str(path)) as container:
        frames = container.decode(video=0)
        return np.stack([frame.to_ndarray()[: frame.height] for frame in frames])
