"""Finding and launching a Unity build, and serving its calls or those of the Editor."""
