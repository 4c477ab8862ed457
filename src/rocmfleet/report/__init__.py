"""What people and scripts read: the terminal, JSON, JUnit and HTML."""
