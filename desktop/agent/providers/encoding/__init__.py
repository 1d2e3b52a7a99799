"""Request encoding and response decoding that the wire formats share."""
