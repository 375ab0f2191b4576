# mono-agent has no official image. It needs Node 24.15 or later, and glibc.
ARG NODE_IMAGE=node:24
FROM ${NODE_IMAGE}
ARG MONO_AGENT_VERSION=0.26.0
RUN npm install --global @mono-agent/app@${MONO_AGENT_VERSION} && mkdir /agent && chown 1000:1000 /agent
# Outside the agent's folder, so that a volume there does not hide a rebuilt config.
COPY mono-agent.config.json mcp.json IDENTITY.md /etc/mono-agent/
# The "node" account, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /agent
CMD ["mono-agent", "start", "--foreground", "--config", "/etc/mono-agent/mono-agent.config.json"]
