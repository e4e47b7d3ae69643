"""How work is padded, compiled, kept and spread over devices. Nothing here changes a result."""
