apiVersion: v1
kind: Service
metadata:
  name: NAME-ttygate
spec:
  selector:
    ttygate/agent: NAME
  # There is no other pod to turn to, and an unready gateway still takes messages and ACME challenges.
  publishNotReadyAddresses: true
  ports:
    - {name: https, port: 443, targetPort: 8090, appProtocol: https}
