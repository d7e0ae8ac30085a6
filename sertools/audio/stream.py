"""Low-latency reading of a non-seekable byte stream, for `stream_audio`."""

import math
import struct
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO

import numpy as np

from sertools.audio.channels import Block, convert_to_float

_MAX_HEADER_BYTES = 2**16
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000  # a recorder cannot know the data size, and declares 0, or about 2 or 4 GiB
_DTYPE_BY_BIT_DEPTH = {8: "u1", 16: "<i2", 32: "<i4"}
_WAVE_FORMAT_PCM = 1


class StreamReader:
    """A file object whose `read` returns the bytes that are available, instead of blocking for all requested.

    PyAV discards an exception in `read`, including `KeyboardInterrupt`. So any exception ends the stream, and is
    stored in `pending_exception` for the decoder to raise.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self.pending_exception: BaseException | None = None
        self._pushback = b""
        reader = self._generate_reads(getattr(stream, "read1", stream.read))
        next(reader)
        self.read = reader.send  # unlike a method, a suspended generator is already inside its `try` when called

    def open_pcm_wav(self) -> Iterator[Block] | None:
        """Return the blocks of an 8, 16 or 32-bit integer WAV stream. For any other format, rewind and return None.

        FFmpeg would first probe 64 kB of such a stream for S/PDIF, which is a latency of 2 s at 16 kHz.
        """
        header = self._read_exactly(12)
        is_wav, format_chunk = header[:4] + header[8:] == b"RIFFWAVE", b""
        while is_wav and (chunk_header := self._read_exactly(8)):
            header += chunk_header
            chunk_id, chunk_size = chunk_header[:4], int.from_bytes(chunk_header[4:], "little")
            if chunk_id == b"data" and len(format_chunk) >= 16:
                format_tag, channel_count, rate, _, _, bit_depth = struct.unpack_from("<HHIIHH", format_chunk)
                dtype = _DTYPE_BY_BIT_DEPTH.get(bit_depth)
                if format_tag == _WAVE_FORMAT_PCM and dtype and channel_count and rate >= 1000:
                    data_size = chunk_size if 0 < chunk_size < _MIN_PLACEHOLDER_SIZE else math.inf
                    return self._read_pcm_blocks(rate, channel_count, dtype, data_size)
            if chunk_id == b"data" or len(header) + chunk_size > _MAX_HEADER_BYTES:
                break
            chunk = self._read_exactly(chunk_size + chunk_size % 2)
            header += chunk
            if chunk_id == b"fmt ":
                format_chunk = chunk
        self._pushback = header
        return None

    def _read_pcm_blocks(self, rate: int, channel_count: int, dtype: str, remaining_size: float) -> Iterator[Block]:
        frame_size, buffer = channel_count * np.dtype(dtype).itemsize, b""
        while remaining_size and (data := self.read(int(min(remaining_size, frame_size * (rate // 10))))):
            remaining_size -= len(data)
            buffer += data
            if aligned_size := len(buffer) // frame_size * frame_size:
                yield rate, convert_to_float(np.frombuffer(buffer[:aligned_size], dtype).reshape(-1, channel_count).T)
                buffer = buffer[aligned_size:]

    def _read_exactly(self, size: int) -> bytes:
        """Read `size` bytes, or fewer at the end of the stream."""
        buffer = b""
        while len(buffer) < size and (data := self.read(size - len(buffer))):
            buffer += data
        return buffer

    def _generate_reads(self, read: Callable[[int], bytes]) -> Generator[bytes, int]:
        try:
            size = yield b""
            while True:
                data, self._pushback = self._pushback[:size], self._pushback[size:]
                size = yield data or read(size)
        except (KeyboardInterrupt, SystemExit, Exception) as error:
            self.pending_exception = error
        while True:
            yield b""
