"""Reads the config file into the model, and describes the directory that an island lives in.

Clients import this package on every call, so this file imports nothing.
"""
