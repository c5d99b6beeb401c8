"""The standard shapes, and the command-line form of any other."""

import argparse
import math
from dataclasses import replace

from nbmlp.benchmark.job import DEFAULT_BATCH_SIZE, Shape
from nbmlp.benchmark.options import layer_sizes, positive_integer

# Each is long enough that the fastest fit takes about 0.1 s or more on two cores, and short enough
# that the slowest contestants keep the default run under five minutes.
SHAPES = {
    "small": Shape((20, 64, 64, 2), batch_size=32, steps_per_epoch=600, epochs=20),
    "default": Shape((54, 100, 7), batch_size=200, steps_per_epoch=150, epochs=20),
    "deep": Shape((54, 256, 256, 256, 7), batch_size=256, steps_per_epoch=40, epochs=10),
    "mnist": Shape((784, 100, 10), batch_size=200, steps_per_epoch=75, epochs=10),
    "mnist2": Shape((784, 256, 128, 10), batch_size=200, steps_per_epoch=40, epochs=10),
    "wide": Shape((784, 1024, 1024, 10), batch_size=512, steps_per_epoch=10, epochs=3),
}

# Each goes to an extreme in one direction.
UNUSUAL_SHAPES = {
    "batches of 1": Shape((54, 100, 7), batch_size=1, steps_per_epoch=2000, epochs=3),
    "batches of 8": Shape((54, 100, 7), batch_size=8, steps_per_epoch=2000, epochs=3),
    "batches of 4,096": Shape((54, 100, 7), batch_size=4096, steps_per_epoch=20, epochs=5),
    "one feature": Shape((1, 100, 2), batch_size=200, steps_per_epoch=200, epochs=10),
    "5,000 features": Shape((5000, 100, 7), batch_size=200, steps_per_epoch=20, epochs=5),
    "1,000 classes": Shape((54, 100, 1000), batch_size=200, steps_per_epoch=50, epochs=5),
    "ten layers": Shape((54, *[100] * 10, 7), batch_size=200, steps_per_epoch=50, epochs=5),
    "a layer of 4,096": Shape((54, 4096, 7), batch_size=200, steps_per_epoch=25, epochs=4),
}

# A GPU's fit is long, so that the transfers, which are timed too, weigh as they do in practice.
GPU_STEPS = 10_000


def _lengthened(shape: Shape, steps_per_epoch: int) -> Shape:
    epochs = math.ceil(GPU_STEPS / steps_per_epoch)
    return replace(shape, steps_per_epoch=steps_per_epoch, epochs=epochs)


GPU_SHAPES = {
    "small": _lengthened(SHAPES["small"], steps_per_epoch=1000),
    "default": _lengthened(SHAPES["default"], steps_per_epoch=500),
    "deep": _lengthened(SHAPES["deep"], steps_per_epoch=250),
    "mnist": _lengthened(SHAPES["mnist"], steps_per_epoch=200),
    "mnist2": _lengthened(SHAPES["mnist2"], steps_per_epoch=200),
    "wide": _lengthened(SHAPES["wide"], steps_per_epoch=100),
    "large": Shape((1024, 4096, 4096, 10), batch_size=4096, steps_per_epoch=10, epochs=50),
}
# Products take most of these shapes' time, so nbmlp is given tensor cores, as its peers always are.
GPU_PRECISIONS = {"wide": ("tf32",), "large": ("tf32", "bfloat16")}
# The others, where launching kernels takes most of a framework's time, make the geometric mean.
GPU_AVERAGED = tuple(name for name in GPU_SHAPES if name not in GPU_PRECISIONS)


def standard_shapes(on_gpu: bool) -> dict[str, Shape]:
    """Return the shapes that have names."""
    return GPU_SHAPES if on_gpu else SHAPES


def parse_shape(text: str, on_gpu: bool) -> Shape:
    """Parse a standard shape's name, or ``LAYERS[:BATCH]`` such as ``54,256,7:128``."""
    standard = standard_shapes(on_gpu)
    if text in standard:
        return standard[text]
    if "," not in text:
        raise argparse.ArgumentTypeError(
            f"expected {', '.join(standard)}, or layers and a batch size such as 54,256,7:128, "
            f"not {text!r}"
        )
    layers, colon, batch = text.partition(":")
    batch_size = positive_integer(batch) if colon else DEFAULT_BATCH_SIZE
    shape = Shape.sized_for_timing(layer_sizes(layers), batch_size)
    return _lengthened(shape, shape.steps_per_epoch) if on_gpu else shape
