"""Replaces the start of a Python that imports torch, which takes seconds, with a fork of one that has imported it.

`server.py` forks. `client.py` gives tests such processes, and `site/sitecustomize.py` gives them to all else.
Mark a test `cold_start` if it examines imports, hash seeds or the process tree.
"""
