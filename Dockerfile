ARG BUILDER_IMAGE=golang:1.26

FROM ${BUILDER_IMAGE} AS build
ENV CGO_ENABLED=0
# An empty folder, since the image below has no mkdir.
WORKDIR /empty
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
RUN ["go", "build", "-ldflags=-s -w", "-o", "/millrace", "./cmd/millrace"]

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
COPY --from=build /millrace /usr/local/bin/millrace
USER 65532:65532
# A broker starts only if it is also given --tokens or --no-auth.
ENV MILLRACE_LISTEN=0.0.0.0:8470 MILLRACE_DATA=/data
VOLUME /data
EXPOSE 8470
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["millrace", "ready"]
ENTRYPOINT ["millrace"]
CMD ["serve"]
