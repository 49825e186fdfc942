"""Formats sizes for messages."""


def format_bytes(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(byte_count) < 1000:
            return f"{byte_count:.0f} B" if unit == "B" else f"{byte_count:.1f} {unit}"
        byte_count /= 1000
    return f"{byte_count:,.2f} TB"
