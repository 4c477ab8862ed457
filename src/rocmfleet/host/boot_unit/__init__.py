"""What `rocmfleet-trial.service` runs on a host, with no connection, while a trial is open."""
