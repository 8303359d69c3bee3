"""Makes a broker behind a proxy refuse every codec but gzip, as Azure Event Hubs does."""

import struct

PRODUCE, GZIP = 0, 1
CORRUPT_MESSAGE, UNSUPPORTED_FOR_MESSAGE_FORMAT = b"\0\x02", b"\0\x2b"


class GzipOnly:
    """A proxy's filter. It spoils a batch's checksum, and then renames the broker's complaint."""

    def __init__(self, codecs: set[int]) -> None:
        """Adds each codec that it sees to `codecs`."""
        self._codecs = codecs
        self._partial = {"requests": bytearray(), "replies": bytearray()}
        self._spoilt: set[bytes] = set()

    def __call__(self, direction: str, chunk: bytes) -> bytes:
        held, passed = self._partial[direction], bytearray()
        held += chunk
        while len(held) >= 4 and len(held) >= (end := 4 + struct.unpack_from(">I", held)[0]):
            frame, held[:end] = held[:end], b""
            passed += self._request(frame) if direction == "requests" else self._reply(frame)
        return bytes(passed)

    def _request(self, frame: bytearray) -> bytearray:
        if struct.unpack_from(">h", frame, 4)[0] != PRODUCE:
            return frame
        # The only batch starts with offset 0, has its length, and ends just before the tags.
        at = next(
            at
            for at in range(len(frame) - 12)
            if frame[at : at + 8] == bytes(8)
            and at + 12 + struct.unpack_from(">I", frame, at + 8)[0] == len(frame) - 3
        )
        self._codecs.add(codec := frame[at + 22] & 7)
        if codec > GZIP:
            frame[at + 17] ^= 1
            self._spoilt.add(bytes(frame[8:12]))
        return frame

    def _reply(self, frame: bytearray) -> bytearray:
        if bytes(frame[4:8]) not in self._spoilt:
            return frame
        no_offset = b"\xff" * 8
        return frame.replace(
            CORRUPT_MESSAGE + no_offset, UNSUPPORTED_FOR_MESSAGE_FORMAT + no_offset
        )
