"""The MCP tools, independent of transport and of vendor."""
