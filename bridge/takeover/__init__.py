"""For `ptc-bridge run -- claude`: moves Claude Code's MCP servers into the bridge."""
