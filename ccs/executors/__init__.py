"""Other libraries' executor interfaces, `concurrent.futures` and PSI/J, built on the SDK."""
