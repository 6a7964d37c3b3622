"""What one caller can do with its tools. The proxy, the MCP front and `exec` all work through this."""
