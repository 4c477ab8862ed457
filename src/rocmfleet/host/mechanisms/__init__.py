"""The steps and questions of each mechanism. A file of the same name in `plan/mechanisms` plans them."""
