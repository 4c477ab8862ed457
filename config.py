"""pyinfra runs this first. It lets `inventory` be a folder, and checks profiles before connecting."""

from rocmfleet.fleet import adapter

adapter.install()
