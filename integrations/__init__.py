"""Thin layers over the public API. Installed as `epgs_guard.integrations`."""
