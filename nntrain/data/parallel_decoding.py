"""Decoding and preprocessing of image files, on several cores if that is worth the overhead.

The calling thread starts alone and times itself. It uses the worker pool only for the images that
remain after that. An image's result does not depend on the worker that decodes it, so this use of
the clock does not affect reproducibility.
"""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nntrain.data.hashing import hash_samples
from nntrain.data.samples import ImageFiles
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.shared_memory import allocate_shared
from nntrain.parallel.worker_context import WorkerContext
from nntrain.preprocessing.outlines import create_unmeasured_outlines
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.utils.arrays import Array, partition_range
from nntrain.utils.blas import configure_numerics
from nntrain.utils.limits import require_memory
from nntrain.utils.system import count_available_cores

# Bounds the decoded images that a worker holds before it preprocesses them as one stack.
MAX_STACK_BYTES = 2**22
# A smaller image is decoded in less time than threads need to pass the GIL between them.
MIN_VALUES_FOR_THREADS = 20_000
# The estimated fraction of a large image's decoding time for which the GIL is held.
LARGE_IMAGE_GIL_FRACTION = 0.5
# A chunk must take this long for its time to predict that of the remaining images.
MIN_TIMED_SECONDS = 0.02
# Text lines are assumed to be this many times narrower than the network's input, on average.
LINE_WIDTH_DIVISOR = 4
DECODER_MODULE = "nntrain.data.images.decoding"


class DecodedImages(NamedTuple):
    """Preprocessed images, with one entry per file in each array.

    Attributes:
        x: The images. For text lines, an object array.
        outlines: `[images, 2]`, as in `Samples`.
        errors: Why each file is unreadable, or an empty string.
        hashes: Hashes of the decoded pixels, or zeros if they were not requested.
    """

    x: Array
    outlines: Array
    errors: Array
    hashes: Array


def decode_images(
    preprocessor: ImagePreprocessor,
    files: ImageFiles,
    *,
    compute_hashes: bool,
    skip_unreadable: bool,
    pool: WorkerPool | None,
) -> DecodedImages:
    """Decode image files and apply `preprocessor.transform` to them.

    Args:
        preprocessor: The transform.
        files: At least one file.
        compute_hashes: Whether to hash each image as it was decoded.
        skip_unreadable: Give an unreadable file a blank image and an entry in `errors`.
        pool: The workers to use. If None, a temporary pool is created.

    Raises:
        InputError: The images do not fit in memory, or a file is unreadable and not skipped.
    """
    output = _allocate_output(preprocessor, len(files))
    job = _DecodingJob(preprocessor, files, output, compute_hashes, skip_unreadable)
    with contextlib.ExitStack() as stack:
        stack.enter_context(configure_numerics())
        if pool is None:
            pool = stack.enter_context(WorkerPool(count_available_cores()))
        chunks = _DecodingScheduler(job, pool).run()
    return DecodedImages(
        x=np.concatenate([chunk.lines for chunk in chunks]) if output is None else output,
        outlines=np.concatenate([chunk.outlines for chunk in chunks]),
        errors=np.concatenate([chunk.errors for chunk in chunks]),
        hashes=np.concatenate([chunk.hashes for chunk in chunks]),
    )


def _allocate_output(preprocessor: ImagePreprocessor, image_count: int) -> Array | None:
    """Check the memory, and allocate the array that all workers write to. Lines have none."""
    dtype = np.dtype(np.uint8 if preprocessor.value_range == (0, 255) else np.float32)
    shape = (image_count, *preprocessor.shape)
    byte_count = math.prod(shape) * dtype.itemsize
    if preprocessor.has_variable_width:
        byte_count //= LINE_WIDTH_DIVISOR
    require_memory(byte_count, f"holding {image_count:,} images", "lower data.shape")
    return None if preprocessor.has_variable_width else allocate_shared(shape, dtype)


class _Chunk(NamedTuple):
    """The results for consecutive files, except what was written to `_DecodingJob.output`."""

    lines: Array
    outlines: Array
    errors: Array
    hashes: Array
    last_image_size: int  # The number of values in the last image, before preprocessing.


@dataclass(frozen=True)
class _DecodingJob:
    """Everything that a worker needs to decode a range of the files."""

    preprocessor: ImagePreprocessor
    files: ImageFiles
    output: Array | None  # None for lines, which differ in width and are returned instead.
    compute_hashes: bool
    skip_unreadable: bool

    def decode_worker_range(self, worker: WorkerContext, ranges: list[slice]) -> _Chunk:
        return self.decode_range(ranges[worker.index])

    def decode_range(self, file_range: slice) -> _Chunk:
        files = self.files[file_range]
        lines = np.empty(len(files) if self.output is None else 0, object)
        outlines = create_unmeasured_outlines(len(files))
        errors = np.full(len(files), "", object)
        hashes = np.zeros(len(files), np.uint64)
        output = lines if self.output is None else self.output[file_range]

        start = 0
        for images in _stack_equal_shapes(self._iterate_images(files, errors)):
            rows = slice(start, start + len(images))
            if self.compute_hashes:
                hashes[rows] = hash_samples(images)
            output[rows] = self.preprocessor.transform(images, outlines[rows], from_files=True)
            start = rows.stop
        return _Chunk(lines, outlines, errors, hashes, last_image_size=images[-1].size)

    def _iterate_images(self, files: ImageFiles, errors: Array) -> Iterator[Array]:
        """Yield each decoded image, and record the errors of skipped files in `errors`."""
        # It imports Pillow, which commands that read only arrays should not wait for.
        from nntrain.data.images.decoding import UnreadableImageError, decode_image

        for index, name in enumerate(files.names):
            try:
                image = decode_image(name, files.open_file, self.preprocessor.bit_depth)
            except UnreadableImageError as error:
                if not self.skip_unreadable:
                    raise
                errors[index] = str(error)
                image = np.zeros((*self.preprocessor.shape[:2], 1), np.uint8)
            yield image


def _stack_equal_shapes(images: Iterable[Array]) -> Iterator[Array]:
    """Stack consecutive images of the same shape, up to about `MAX_STACK_BYTES` at a time."""
    stack: list[Array] = []
    for image in images:
        if stack and image.shape != stack[0].shape:
            yield np.array(stack)
            stack = []
        stack.append(image)
        if len(stack) >= MAX_STACK_BYTES // image.size:
            yield np.array(stack)
            stack = []
    if stack:
        yield np.array(stack)


class _DecodingScheduler:
    """Decides which files the calling thread decodes, and which the pool decodes."""

    def __init__(self, job: _DecodingJob, pool: WorkerPool) -> None:
        self._job = job
        self._pool = pool
        self._chunks: list[_Chunk] = []
        self._decoded_count = 0

    @property
    def _remaining_count(self) -> int:
        return len(self._job.files) - self._decoded_count

    def run(self) -> list[_Chunk]:
        """Decode all files, and return the chunks in file order."""
        chunk_size = 1
        self._decode_next_chunk(chunk_size)  # Not timed, because it imports the decoders.
        while self._remaining_count:
            seconds = self._decode_next_chunk(chunk_size)
            if seconds >= MIN_TIMED_SECONDS and self._remaining_count:
                self._decode_remainder(chunk_size, seconds_per_image=seconds / chunk_size)
            chunk_size *= 2
        return self._chunks

    def _decode_next_chunk(self, chunk_size: int) -> float:
        """Decode the next files in the calling thread, and return the elapsed seconds."""
        start_time = time.perf_counter()
        start = self._decoded_count
        self._decoded_count += min(chunk_size, self._remaining_count)
        self._chunks.append(self._job.decode_range(slice(start, self._decoded_count)))
        return time.perf_counter() - start_time

    def _decode_remainder(self, chunk_size: int, seconds_per_image: float) -> None:
        """Decode all remaining files, on as many workers as will help."""
        pool = self._pool
        is_large = self._chunks[-1].last_image_size > MIN_VALUES_FOR_THREADS
        pool.reserve_workers(
            worker_count=min(pool.size, self._remaining_count),
            cpu_seconds=seconds_per_image * self._remaining_count,
            gil_fraction=LARGE_IMAGE_GIL_FRACTION if is_large else 1,
            preload_module=DECODER_MODULE,
        )
        while self._remaining_count and pool.is_starting:
            self._decode_next_chunk(chunk_size)
        if not self._remaining_count:
            return

        job = self._job
        if pool.has_processes:
            job = replace(job, files=job.files.to_shared_memory())
        worker_count = 1
        if is_large or pool.has_processes:
            worker_count = min(pool.size, self._remaining_count)
        ranges = partition_range(slice(self._decoded_count, len(job.files)), worker_count)
        self._chunks += pool.run(worker_count, job.decode_worker_range, ranges)
        self._decoded_count = len(job.files)
