# From the root of the repository: docker build -f deploy/Dockerfile -t oncesink .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
# The image's Go may be a patch release behind go.mod.
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION

# Certificates and time zones, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /src/bin/oncesink /usr/local/bin/oncesink
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/oncesink"]
CMD ["run"]
