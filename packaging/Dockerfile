# From the repository's root: docker build --file packaging/Dockerfile --tag bifrons .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin bifrons --bin bifrons-cluster

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/bifrons bifrons
COPY --from=build /source/target/release/bifrons /source/target/release/bifrons-cluster /usr/local/bin/
USER bifrons
WORKDIR /var/lib/bifrons
VOLUME /var/lib/bifrons
EXPOSE 8080
ENTRYPOINT ["bifrons"]
# Beyond loopback the server needs a token, so pass BIFRONS_TOKEN.
CMD ["serve", "--data", "store", "--host", "0.0.0.0"]
