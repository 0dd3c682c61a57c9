"""Native code that checks what the threads do."""
