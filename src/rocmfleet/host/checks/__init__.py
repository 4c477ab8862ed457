"""Running the checks of `verify`, and the logins that prove a change, as an unprivileged user."""
