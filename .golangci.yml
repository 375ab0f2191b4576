version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    gocritic:
      disabled-checks: [appendAssign] # frames are built by appending to a shared buffer
    nolintlint:
      require-explanation: true
      require-specific: true
    # The import directions of docs/architecture.md.
    depguard:
      rules:
        metrics:
          files: ["${base-path}/metrics/**"]
          deny:
            - { pkg: github.com/ttygate/ttygate, desc: metrics knows of no other package }
        auth:
          files: ["${base-path}/auth/**", "!$test"]
          deny:
            - { pkg: github.com/ttygate/ttygate, desc: auth knows nothing of sockets or turns }
        bridge:
          files: ["${base-path}/bridge/**"]
          deny:
            - { pkg: github.com/ttygate/ttygate/gateway, desc: bridge knows nothing of the network edge }
            - { pkg: github.com/ttygate/ttygate/auth, desc: bridge knows nothing of credentials }
            - { pkg: github.com/gobwas/ws, desc: bridge knows nothing of WebSockets }
            - { pkg: github.com/caddyserver/certmagic, desc: bridge knows nothing of certificates }
        translator:
          files: ["${base-path}/bridge/tty/**", "!$test"]
          deny:
            - { pkg: net, desc: the translator does no I/O }
            - { pkg: os, desc: the translator does no I/O }
        gateway:
          files: ["${base-path}/gateway/**"]
          deny:
            - { pkg: github.com/ttygate/ttygate/bridge/tty, desc: the edge knows nothing of frames }
        libraries:
          files: ["!${base-path}/cmd/**", "!${base-path}/test/**"]
          deny:
            - { pkg: github.com/ttygate/ttygate/cmd, desc: imports run from cmd down }
        product:
          files: ["!$test", "!${base-path}/test/**"]
          deny:
            - { pkg: github.com/ttygate/ttygate/test, desc: the product does not import its tests }
            - { pkg: github.com/coder/websocket, desc: that is the tests' client }
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
