# Overlay: a real mono-agent in place of the demo agent. Its provider's key goes in agent.env.
services:
  # Gives the agent the binary whose `ttygate mcp` sets its reminders.
  install:
    image: ttygate:local
    pull_policy: never
    command: [install, /data]
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    volumes:
      - tools:/data

  agent:
    image: mono-agent:local
    build: mono-agent
    command: !reset null
    init: true
    read_only: false
    depends_on:
      install:
        condition: service_completed_successfully
    env_file:
      - path: agent.env
        required: false
    volumes:
      - agent:/agent
      - agent-home:/home/node
      - tools:/opt/ttygate:ro
    pre_stop: !override
      - command: [/opt/ttygate/ttygate, health, idle]
    healthcheck:
      test: [CMD, /opt/ttygate/ttygate, health, agent]

volumes:
  agent:
  agent-home:
  tools:
