"""Code that runs on the workstation: Python 3.8 or later, standard library only.

It arrives on standard input and is not installed. `probe` and the modules that it imports are all that
a converged host loads, so they import nothing slow (`re`, `json`, `typing` and `subprocess` are).
"""
