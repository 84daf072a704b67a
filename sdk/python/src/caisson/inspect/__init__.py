"""Inspect's provider `sandbox="caisson"`. Inspect finds it by this package's entry point."""

try:
    from caisson.inspect.config import CaissonConfig
    from caisson.inspect.provider import CaissonSandboxEnvironment
except ModuleNotFoundError as error:
    error.add_note("install the extra: pip install 'caisson-sandbox[inspect]'")
    raise

__all__ = ["CaissonConfig", "CaissonSandboxEnvironment"]
