# Overlay: port 443 on every address, with a certificate from Let's Encrypt.
services:
  tokens:
    environment:
      CONSOLE: https://${TTY_ACME_DOMAINS:-}

  network:
    ports: !override
      - "443:8090"

  gateway:
    environment:
      TTY_ACME_DOMAINS: ${TTY_ACME_DOMAINS:?set it to a public DNS name of this host}
      TTY_ACME_EMAIL: ${TTY_ACME_EMAIL:-}
