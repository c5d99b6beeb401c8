"""The standard shapes, and the command-line form of any other."""

import argparse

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


def named_shape(text: str) -> tuple[str, Shape]:
    """Parse a standard shape's name, or ``LAYERS[:BATCH]`` such as ``54,256,7:128``."""
    if text in SHAPES:
        return text, SHAPES[text]
    if "," not in text:
        raise argparse.ArgumentTypeError(
            f"expected {', '.join(SHAPES)}, or layers and a batch size such as 54,256,7:128, "
            f"not {text!r}"
        )
    layers, colon, batch = text.partition(":")
    batch_size = positive_integer(batch) if colon else DEFAULT_BATCH_SIZE
    return text, Shape.sized_for_timing(layer_sizes(layers), batch_size)
