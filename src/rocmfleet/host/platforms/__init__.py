"""What differs between distributions: the boot loader, the initramfs generator and the package manager."""
