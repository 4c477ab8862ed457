"""Programs that `verify` feeds to an interpreter or compiler on the host. Each stands alone.

A Python one ends by printing a line that starts with `RESULT `, followed by JSON.
"""
