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
        sql:
          files: ["!$test", "!${base-path}/test/**", "!${base-path}/bridge/store/**"]
          deny:
            - { pkg: database/sql, desc: every query is in the store }
            - { pkg: modernc.org/sqlite, desc: every query is in the store }
            - { pkg: go.etcd.io/bbolt, desc: only the store reads format 1 }
        store:
          files: ["${base-path}/bridge/store/**", "${base-path}/bridge/limit/**", "!$test"]
          list-mode: lax
          allow: [github.com/ttygate/ttygate/metrics, github.com/ttygate/ttygate/bridge/limit]
          deny:
            - { pkg: github.com/ttygate/ttygate, desc: the store and the limiters know nothing of what is above them }
        transcript:
          files: ["${base-path}/bridge/transcript/**", "!$test"]
          list-mode: lax
          allow: [github.com/ttygate/ttygate/metrics, github.com/ttygate/ttygate/bridge/store]
          deny:
            - { pkg: github.com/ttygate/ttygate, desc: a transcript knows nothing of the agent or of sockets }
            - { pkg: net, desc: a transcript knows nothing of the agent or of sockets }
        turns:
          files: ["${base-path}/bridge/*.go", "!$test"]
          deny:
            - { pkg: github.com/ttygate/ttygate/bridge/schedule, desc: schedules submit turns like any other caller }
            - { pkg: crypto/tls, desc: bridge knows nothing of TLS }
        agent:
          files: ["${base-path}/bridge/operator/**", "${base-path}/bridge/tty/**", "!$test"]
          deny:
            - { pkg: github.com/ttygate/ttygate/bridge/store, desc: data runs from the agent to the transcript }
            - { pkg: github.com/ttygate/ttygate/bridge/transcript, desc: data runs from the agent to the transcript }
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
