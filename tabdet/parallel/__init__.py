"""Threads and worker processes. How work is shared among them never changes a result."""
