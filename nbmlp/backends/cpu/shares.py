"""Which rows and columns of a call each part takes. The runner compiles these functions."""

ROW_GRAIN = 2  # so that register tiles stay whole
_OVERHEAD_ROWS = 8  # reading a block of the right factor costs about as much as so many rows


def span(extent: int, grain: int, part: int, n_parts: int) -> tuple[int, int]:
    """Divide ``0:extent`` at multiples of `grain`, and give one part's start and stop."""
    n_grains = (extent + grain - 1) // grain
    start, stop = n_grains * part // n_parts, n_grains * (part + 1) // n_parts
    return start * grain, min(stop * grain, extent)


def column_groups(rows: int, columns: int, block_columns: int, n_parts: int) -> int:
    """Choose how many groups of parts divide a product's columns, so that the last ends soonest.

    The parts of a group divide the rows.
    """
    n_blocks, n_grains = -(-columns // block_columns), -(-rows // ROW_GRAIN)
    best, least = 1, 0
    for n_groups in range(1, min(n_blocks, n_parts) + 1):
        height = -(-n_grains // (n_parts // n_groups)) * ROW_GRAIN
        cost = (height + _OVERHEAD_ROWS) * min(columns, -(-n_blocks // n_groups) * block_columns)
        if n_groups == 1 or cost < least:
            best, least = n_groups, cost
    return best
