"""Where docs/formats.md says that things are, to play the part of a reboot or of damage."""

import struct
import zlib

HOLDER, SIZE, LATEST, CLOCK_ID, OFFSET, REPAIRING = 512, 520, 528, 536, 544, 568


def read(path, offset, form="<Q"):
    with path.open("rb") as file:
        file.seek(offset)
        return struct.unpack(form, file.read(struct.calcsize(form)))[0]


def write(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def sealed(data):
    """With the header's checksum made right."""
    return bytes(data[:504]) + struct.pack("<I", zlib.crc32(data[:504])) + bytes(data[508:])


def reboot(path):
    write(path, CLOCK_ID, b"rebooted")
