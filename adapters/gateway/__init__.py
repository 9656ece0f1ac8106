"""What the HTTP gateways share, and MCP over streamable HTTP."""
