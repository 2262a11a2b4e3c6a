"""Writes bundles, merges them, and says what they hold. `runtime.bundle` reads them."""
