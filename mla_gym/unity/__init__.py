"""Finding and launching a Unity build, and talking to it or to the Editor over gRPC."""
