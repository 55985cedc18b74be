"""Size limits on inputs, checked against headers before memory is allocated."""

MAX_FILE_BYTES = 2 * 1024**3  # per file, after decompression
MAX_PIXELS = 80_000_000  # per image or slice
MAX_SLICES = 4096  # per volume
MAX_VOXELS = 2**29  # per volume


def check_file_size(byte_count: int) -> None:
    """Raise `ValueError` if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"{byte_count:,} bytes exceeds the limit of {MAX_FILE_BYTES:,}")


def check_dimensions(slice_count: int, height: int, width: int) -> None:
    """Raise `ValueError` if a volume of this shape is empty or exceeds a limit."""
    if min(slice_count, height, width) < 1:
        raise ValueError("the image has no pixels")
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels exceeds the limit of {MAX_PIXELS:,}")
    if slice_count > MAX_SLICES:
        raise ValueError(f"{slice_count:,} slices exceeds the limit of {MAX_SLICES:,}")
    voxel_count = slice_count * height * width
    if voxel_count > MAX_VOXELS:
        raise ValueError(f"{voxel_count:,} voxels exceeds the limit of {MAX_VOXELS:,}")
