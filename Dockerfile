ARG GO_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -ldflags "-s -w -X main.version=$VERSION" -o /out/ttygate ./cmd/ttygate && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ttygate /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
# The data folder is below the volume's root, so that the gateway creates it and it is owner-only on any volume.
ENV PATH=/usr/local/bin TTY_DATA_DIR=/data/ttygate TTY_ADMIN_LISTEN=:8091
USER 65532:65532
VOLUME /data
EXPOSE 8090
HEALTHCHECK --interval=10s --timeout=5s CMD ["ttygate", "health"]
ENTRYPOINT ["ttygate"]
