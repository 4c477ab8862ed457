"""The tools that the mechanisms share: files, trees, archives, commands and child processes."""
