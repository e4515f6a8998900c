"""The ML-Agents wire format as bytes and arrays. Nothing here opens a socket or a process."""
