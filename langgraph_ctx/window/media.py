"""Prices images, files and audio by type and size. Their base64 text says nothing about their cost."""

import base64
import binascii
import math
import re
import struct
from typing import Any

from langgraph_ctx.window.messages import strings

LARGEST_IMAGE = 1_600  # providers scale larger images down to about this
PDF_PAGE = 2_500  # a page is sent as its text and as a picture
_PAGE = re.compile(rb"/Type\s*/Page\b")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def media_tokens(block: dict[str, Any]) -> int:
    """The higher of Anthropic's and OpenAI's documented prices, where the block says enough to work them out."""
    values = list(strings(block))
    payload = max(values, key=len)
    described = " ".join(v[:40] for v in values)
    data = _decoded(payload)
    if "image" in block["type"] or "image/" in described:
        size = _dimensions(data)
        return _image_tokens(*size) if size else LARGEST_IMAGE
    if data.startswith(b"%PDF"):
        return PDF_PAGE * (len(_PAGE.findall(data)) or 1 + len(data) // 50_000)
    if "audio" in described or "video" in described:
        return max(len(data) // 250, 100) if data else PDF_PAGE  # 32 tokens a second at 64 kbit/s
    if payload.startswith(("http://", "https://")) or len(payload) < 100:
        return PDF_PAGE  # a link or a file id: reported usage corrects this guess
    return len(data or payload.encode("utf-8", "replace")) // 2


def _decoded(payload: str) -> bytes:
    try:
        return base64.b64decode(payload.rpartition("base64,")[2].replace("\n", ""), validate=True)
    except (binascii.Error, ValueError):
        return b""


def _dimensions(data: bytes) -> tuple[int, int] | None:
    if data.startswith(b"\x89PNG") and len(data) >= 24:
        return struct.unpack(">II", data[16:24])
    if data.startswith(b"GIF8") and len(data) >= 10:
        return struct.unpack("<HH", data[6:10])
    at = 2
    while data.startswith(b"\xff\xd8") and at + 9 <= len(data) and data[at] == 0xFF:
        if data[at + 1] in _JPEG_FRAMES:
            height, width = struct.unpack(">HH", data[at + 5 : at + 9])
            return width, height
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None


def _image_tokens(width: int, height: int) -> int:
    width, height = max(width, 1), max(height, 1)
    scale = min(1.0, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
    return min(max(85 + 170 * tiles, width * height // 750), LARGEST_IMAGE)
