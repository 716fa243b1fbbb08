"""Small files that users write."""

from pathlib import Path

from langgraph_ctx.incident.sources.protocols import SourceError


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.exists() and not path.is_file():
            raise SourceError(f"{path} is not a file.")
        if path.stat().st_size > most_bytes:
            raise SourceError(f"{path} is over {most_bytes >> 20} MB. Keep only what is recent in it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SourceError(f"{path} could not be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise SourceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
