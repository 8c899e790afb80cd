"""The four manager processes. They speak gRPC to each other, and none imports another."""
