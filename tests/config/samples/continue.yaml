name: Local
version: 1.0.0
schema: v1
rules:
  - Answer briefly
mcpServers:
  - name: My Files
    command: files-mcp
    args: [--version, 1.10, 0123, no]
    env:
      TOKEN: ${{ secrets.KEY }}
    connectionTimeout: 5000
  - name: wiki
    type: streamable-http
    url: https://example.com/mcp
    apiKey: ${{secrets.KEY}}
    requestOptions:
      headers:
        X-Region: eu
  - name: broken
    uses: acme/search-mcp
