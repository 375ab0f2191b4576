# A wss front door on the demo agent: `docker compose up`. See docs/compose.md.
name: ttygate

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ttygate: &ttygate
  <<: *confined
  image: ttygate:local
  pull_policy: never
  restart: unless-stopped

services:
  # Makes two random tokens on the first start, and prints the console's link on each.
  tokens:
    <<: *confined
    image: busybox:1.37
    networks: [default] # only so that Compose creates it
    cap_add: [DAC_OVERRIDE] # Podman may already have given the new volumes to the gateway's user
    logging:
      driver: none # the link reaches the terminal, and no log
    environment:
      CONSOLE: https://localhost:8090
    volumes:
      - token:/run/token
      - notify-token:/run/notify-token
    command:
      - sh
      - -ec
      - |
        for file in /run/token/value /run/notify-token/value; do
          [ -s $$file ] || head -c 24 /dev/urandom | xxd -p > $$file
        done
        echo "$${CONSOLE%%,*}/#token=$$(head -n 1 /run/token/value)"

  # Holds the network that the gateway and the agent share, so that either can be restarted or replaced alone.
  network:
    <<: *confined
    image: busybox:1.37
    command: [tail, -f, /dev/null]
    user: "65534"
    stop_signal: SIGKILL
    restart: unless-stopped
    hostname: gateway
    # Not `networks`: on Podman 4, Compose would replace this container at each `up`, and fail while others use it.
    network_mode: ${COMPOSE_PROJECT_NAME}_default
    depends_on: [tokens]
    ports:
      - ${TTYGATE_PUBLISH:-127.0.0.1:8090}:8090

  gateway:
    <<: *ttygate
    build: ../..
    network_mode: service:network
    depends_on:
      tokens:
        condition: service_completed_successfully
    env_file:
      - path: gateway.env # any other TTY_ setting
        required: false
    environment:
      TTY_AGENT_URL: http://127.0.0.1:7420/gui
      TTY_TOKEN_FILE: /run/token/value
      TTY_NOTIFY_TOKEN_FILE: /run/notify-token/value
    mem_limit: 384m
    volumes:
      - data:/data
      - token:/run/token:ro
      - notify-token:/run/notify-token:ro
    stop_grace_period: 30s # longer than TTY_DRAIN_TIMEOUT

  # The agent listens on that network's loopback, so nothing but the gateway can reach it.
  agent:
    <<: *ttygate
    command: [demo, agent]
    network_mode: service:network
    depends_on:
      gateway:
        condition: service_started
    healthcheck:
      test: [CMD, ttygate, health, agent]
    # Compose stops the agent before the gateway, so the agent has to wait for running turns.
    pre_stop:
      - command: [ttygate, health, idle]
    environment:
      TTY_AGENT_URL: http://127.0.0.1:7420/gui
      TTY_NOTIFY_TOKEN_FILE: /run/notify-token/value
    volumes:
      - notify-token:/run/notify-token:ro

  # Replaces the store with a backup from standard input, while the gateway is stopped. Its own image has no shell.
  restore:
    <<: *confined
    profiles: [restore]
    image: busybox:1.37
    network_mode: none
    cap_add: [CHOWN, DAC_OVERRIDE]
    volumes:
      - data:/data
    command:
      - sh
      - -ec
      - |
        umask 077; mkdir -p /data/ttygate; cd /data/ttygate
        trap 'rm -f incoming' EXIT
        cat > incoming
        header() { echo 0x0$$(xxd -p -s $$1 -l $$2 incoming); } # SQLite's has the page size at 16, and their number at 28
        if [ "$$(head -c 15 incoming)" != "SQLite format 3" ] || [ $$(wc -c < incoming) -lt $$(($$(header 16 2) * $$(header 28 4))) ]; then
          echo "standard input is not a whole backup, so nothing was changed" >&2; exit 1
        fi
        chown 65532:65532 .. . incoming
        sync incoming; mv incoming ttygate.db; rm -f ttygate.db-*

volumes:
  data:
  token:
  notify-token:
