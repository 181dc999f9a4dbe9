"""Which decoder pydicom uses for each encoding, and a plug-in for the JPEGs that Pillow lacks."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

END_OF_IMAGE = b"\xff\xd9"
NAME = "imagecodecs"
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), (NAME,)
)

# Naming them keeps out any other decoder that happens to be installed.
DECODERS = {
    **dict.fromkeys(DECODER_DEPENDENCIES, NAME),
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless), "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(frame: bytes, runner: DecodeRunner) -> bytes:
    if END_OF_IMAGE not in frame:
        raise ValueError("it is cut short")  # The decoder would make up the rest.
    # Colour is left as it is stored, for pydicom to convert.
    colour = "RGB" if runner.samples_per_pixel == 3 else None
    pixels = imagecodecs.jpeg8_decode(frame, colorspace=colour, outcolorspace=colour)
    runner.set_option("planar_configuration", 0)
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes())


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode"))
