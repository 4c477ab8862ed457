"""The one read of a host. It writes nothing, and on Debian it starts no process.

A converged host loads only this package and `wire`, `server`, `errors`, `paths` and `reading`. Importing
`re`, `json`, `typing` and `subprocess` would take longer than the probe itself, so these modules, and no
others, import what is slow only for the type checker or only where it is needed.
"""
