"""Code that runs on the workstation: Python 3.8 or later, standard library only.

It arrives on standard input and is not installed. The control machine imports it too, to name the
functions that it calls and to share their rules.
"""
