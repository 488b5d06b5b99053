# This image has not been built or run yet: no Docker engine was at hand.
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/opco-relay /usr/local/bin/
USER 65532:65532
EXPOSE 50051 8080 9090
ENTRYPOINT ["opco-relay"]
CMD ["serve", "--config", "/etc/opco-relay.toml"]
