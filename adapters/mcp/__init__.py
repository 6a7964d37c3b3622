"""The bridge as one MCP server.

`server` answers the protocol, using `tools` and `resources_and_prompts`. `elicitation` asks the client's
user. `stdio` and `endpoint` are the two transports. `endpoint` imports the `mcp` package only when first
used.
"""
