apiVersion: v2
name: ttygate
description: One agent behind a ttygate sidecar, which gives it an authenticated wss front door.
version: 0.2.0
kubeVersion: ">=1.29.0-0" # native sidecars
