"""Which GPUs a host has, from KFD and PCI. rocminfo is never asked: it repeats any override."""
