"""The SDK's results in words for people, shared by the command line and the web."""
