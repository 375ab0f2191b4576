# The demo agent with the sidecar. For your own agent, list its workload in place of agent.yaml. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [agent.yaml]
components: [sidecar]
images:
  - name: ttygate
    newName: ttygate # the image that you built and pushed
    newTag: local
