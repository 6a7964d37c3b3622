GOOSE_PROVIDER: anthropic
GOOSE_MODE: smart_approve
extensions:
  developer:
    bundled: true
    enabled: true
    name: developer
    type: builtin
  files:
    enabled: true
    type: stdio
    name: files
    description: null
    cmd: files-mcp
    args:
    - --root
    - /srv
    envs:
      PORT: 8080
    env_keys:
    - KEY
    timeout: 1800
    bundled: null
    available_tools: [read, write, delete]
  wiki:
    enabled: true
    type: streamable_http
    name: wiki
    uri: https://example.com/mcp
    envs: {}
    env_keys: [KEY]
    headers:
      Authorization: Bearer ${KEY}
    available_tools: []
  old:
    enabled: false
    type: stdio
    cmd: old-mcp
  broken:
    enabled: true
    type: stdio
    cmd: run
    env_keys: [UNSET]
