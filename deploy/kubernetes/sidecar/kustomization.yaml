# Adds ttygate to the one Deployment or StatefulSet that is labelled ttygate/sidecar=true, whose first container is the agent.
# With a workload called NAME, the Service, the claim and the Secret that you create are all called NAME-ttygate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [service.yaml, claim.yaml]

patches:
  # A merge finds a container by its name, so the agent's is called "agent" until pod.yaml is in.
  - target: &workload
      kind: Deployment|StatefulSet
      labelSelector: ttygate/sidecar=true
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/agentName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: agent}
  - target: *workload
    path: pod.yaml
  - target: *workload
    patch: |
      - {op: move, from: /spec/agentName, path: /spec/template/spec/containers/0/name}
  # Two gateways cannot share a data folder, so the old pod has to go first.
  - target:
      kind: Deployment
      labelSelector: ttygate/sidecar=true
    patch: |
      - {op: add, path: /spec/strategy, value: {type: Recreate}}

replacements:
  - source: {group: apps, fieldPath: metadata.name}
    targets:
      - select: {labelSelector: ttygate/sidecar=true}
        fieldPaths:
          - spec.template.metadata.labels.ttygate/agent
          - spec.template.spec.initContainers.[name=ttygate].env.[name=TTY_HANDLE].value
      - select: {labelSelector: ttygate/sidecar=true}
        fieldPaths:
          - spec.template.spec.volumes.[name=ttygate-data].persistentVolumeClaim.claimName
          - spec.template.spec.volumes.[name=ttygate-tokens].secret.secretName
          - spec.template.spec.volumes.[name=ttygate-notify-token].secret.secretName
        options: {delimiter: "-"}
      - select: {kind: Service, name: NAME-ttygate}
        fieldPaths: [spec.selector.ttygate/agent]
      - select: {name: NAME-ttygate}
        fieldPaths: [metadata.name]
        options: {delimiter: "-"}
