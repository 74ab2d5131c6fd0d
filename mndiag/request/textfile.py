"""Reading the small text files that users write, however their editor saved them."""

import codecs

from mndiag.findings import Refusal, quoted

MAX_FILE_BYTES = 1 << 20


def read_text(path: str, what: str, code: str) -> str:
    """The text, with plain newlines and spaces. Bytes that are not UTF-8 become U+FFFD."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal(code, f"Cannot read the {what} {quoted(path)}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise Refusal(code, f"The {what} {quoted(path)} is larger than the limit of 1 MiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8", errors="replace")
    if "\0" in text:
        raise Refusal(code, f"The {what} {quoted(path)} is not text in UTF-8, or in UTF-16 with a byte-order mark.")
    return "\n".join(text.splitlines()).translate({0xFEFF: None, 0xA0: " ", 0x202F: " "}) + "\n"
