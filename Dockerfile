FROM node:20-bookworm-slim AS node

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
COPY --from=node /usr/local /opt/node
ENV PATH=$PATH:/opt/node/bin PCRE2_SYS_STATIC=1
WORKDIR /lebre
COPY . .
# The cache keeps RocksDB, which takes most of the time, for the next build.
RUN --mount=type=cache,target=/lebre/target \
    cargo build --release --locked -p lebre && install -s target/release/lebre /usr/local/bin/

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --user-group --home-dir /var/lib/lebre lebre && \
    install -d -m 700 -o lebre -g lebre /var/lib/lebre
COPY --from=build /usr/local/bin/lebre /usr/local/bin/
USER lebre
VOLUME /var/lib/lebre
EXPOSE 5672 15672 25672
HEALTHCHECK CMD ["lebre", "ctl", "--data-dir", "/var/lib/lebre", "--timeout", "5", "await_startup"]
ENTRYPOINT ["lebre", "serve", "--data-dir", "/var/lib/lebre"]
CMD ["--amqp", "0.0.0.0:5672", "--http", "0.0.0.0:15672"]
