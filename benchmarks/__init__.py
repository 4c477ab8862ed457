"""Side-by-side timings on lab hosts. `make benchmark` runs them."""
