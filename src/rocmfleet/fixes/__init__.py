"""The catalogue. A fix is one data file: what it sets, where that helps, and how well that is known."""
