"""How these tests report."""

import sys
import time

BEGAN = time.monotonic()


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"error: {what}: found {found!r}, and not {wanted!r}")
    print(f"ok: {what} ({time.monotonic() - BEGAN:.0f} s)")
