"""Requests on several islands that start together, built on the SDK."""
