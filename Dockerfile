# Debian with Python 3.11 or newer.
ARG BASE_IMAGE=python:3.13-slim-trixie
# For the `node` target: where Node comes from, and the bridge that it is added to.
ARG NODE_IMAGE=node:24-trixie-slim
ARG BRIDGE_IMAGE=bridge

FROM ${BASE_IMAGE} AS installer
COPY constraints.txt /src/
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir -q -c /src/constraints.txt uv

FROM ${BASE_IMAGE} AS build
COPY --from=installer /opt/uv/bin/uv /usr/local/bin/
# Debian's mirrors drop old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/ptc-bridge/venv/bin:$PATH \
    VIRTUAL_ENV=/opt/ptc-bridge/venv \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv --without-pip "$VIRTUAL_ENV" \
    && uv pip install -q -c constraints.txt -r pyproject.toml --extra semantic
COPY . ./
# The sandbox is compiled for the architecture's baseline CPU. It stays root's, since it is native code,
# and is made readable so that any user can load it.
RUN uv pip install -q --no-deps . \
    && BRIDGE_SANDBOX_DIR=/opt/ptc-bridge/sandbox python -I -c \
        'from bridge.sandbox import build; build()' \
    && python -I -c \
        'import pathlib, bridge.catalog; assert bridge.catalog.load_embedder(pathlib.Path("/tmp/cache"))' \
    && mv /tmp/cache/models/*/* /opt/ptc-bridge/model \
    && rm -rf /opt/ptc-bridge/model/.cache \
    && chmod -R a+rX,go-w /opt/ptc-bridge

FROM ${BASE_IMAGE} AS bridge
# The official images strip the standard library's bytecode, which a read-only root could never cache again.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid 10001 --user-group --no-log-init --no-create-home --home-dir /data bridge \
    && install -d /etc/ptc-bridge \
    && install -d -m 1777 /data
COPY --from=build /usr/bin/tini-static /usr/local/bin/tini
COPY --from=build /opt/ptc-bridge /opt/ptc-bridge
# All that is written goes under /data, also by MCP servers, which inherit HOME and TMPDIR.
ENV PATH=/opt/ptc-bridge/venv/bin:$PATH \
    HOME=/data \
    TMPDIR=/data \
    XDG_STATE_HOME=/data \
    XDG_CONFIG_HOME=/etc \
    BRIDGE_SANDBOX_DIR=/opt/ptc-bridge/sandbox \
    BRIDGE_SEMANTIC_MODEL=/opt/ptc-bridge/model
LABEL org.opencontainers.image.title="ptc-bridge" \
    org.opencontainers.image.description="A proxy that lowers the model bill of agents that use tools."
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8642
HEALTHCHECK --interval=10s --timeout=5s --start-period=90s CMD ["ptc-bridge", "probe", "--ready"]
ENTRYPOINT ["tini", "--", "ptc-bridge"]
CMD ["serve"]

FROM ${NODE_IMAGE} AS nodejs

# For servers that start with `npx` or `uvx`.
FROM ${BRIDGE_IMAGE} AS node
COPY --from=installer /opt/uv/bin/uv /opt/uv/bin/uvx /usr/local/bin/
COPY --from=nodejs /usr/local/bin/node /usr/local/bin/
COPY --from=nodejs /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
USER 0
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
USER 10001:10001

# Last, so that it is the default.
FROM bridge AS plain
