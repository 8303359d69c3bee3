FROM rust:1-bookworm AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends protobuf-compiler libssl-dev zlib1g-dev \
    libsasl2-dev libsasl2-modules-gssapi-mit krb5-user \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --features kerberos \
 && deploy/assemble-root target/release/kafka2pulsar /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/bin
EXPOSE 9090
ENTRYPOINT ["kafka2pulsar"]
CMD ["run", "/etc/kafka2pulsar", "--http", ":9090"]
