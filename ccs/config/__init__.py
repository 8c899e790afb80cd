"""The config file, read into the model, and the directory that an island lives in.

Clients import this package on every call, so this file imports nothing.
"""
