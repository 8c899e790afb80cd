"""Everything gRPC: the generated stubs, conversion to and from the model, channels and servers."""
