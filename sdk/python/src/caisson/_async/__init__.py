"""The API. Only `_async` is written by hand: `make sdk-types` makes `_sync` from it."""
